"""Whether an observation hides something that the episode's earlier steps would tell.

If it hides nothing, the past says no more about a TD error than the present does. So take the
steps with the largest errors, and see how much of that surprise their nearest neighbours share:
first those that are alike in observation and action, then those alike in a part of the past too.
"""

from collections.abc import Iterator

import numpy as np

from dqn_cli.agent.agent import Agent
from dqn_cli.agent.choosing import make_chooser
from dqn_cli.agent.replay import ReplayBuffer
from dqn_cli.engines.base import Device
from dqn_cli.envs.observations import legal_actions
from dqn_cli.envs.shrinking import as_features, folded, one_hot

WINDOW, SAMPLE, CHUNK = 50_000, 6144, 512  # slots
SURPRISES, NEIGHBOURS = 96, 6
OUTLIERS = 24  # the largest surprises, which count no more than the next
FEATURES, OUTPUTS, LAGS = 64, 32, 4
CLEAR_GAIN = 0.25  # in the share of a surprise that the neighbours have too


def history_helps(agent: Agent) -> bool:
    """A network that sees some of the past already is not asked about."""
    a = agent.q.engine.architecture
    return not a.memory and a.frame_stack == 1 and gain_from_history(agent) >= CLEAR_GAIN


def gain_from_history(agent: Agent) -> float:
    replay = agent.replay
    window = np.arange(replay.written - min(len(replay), WINDOW), replay.written) % replay.capacity
    places, back = np.arange(len(window)), replay.columns["back"][window]
    before = np.where(back <= places, places - back, places)  # these are all places in the window
    steps = np.random.default_rng(0).permutation(places[before != places])
    steps = steps[: min(SAMPLE, agent.steps // 2)]  # a small cost beside training's
    if len(steps) < 10 * SURPRISES:
        return 0
    first = before
    for _ in range(WINDOW.bit_length()):
        first = first[first]

    def seen(at: np.ndarray) -> np.ndarray:
        return np.vstack([_features(replay, slots) for slots in _chunks(window[at])])

    def taken(at: np.ndarray) -> np.ndarray:
        return one_hot(np, replay.columns["action"][window[at]], OUTPUTS)

    now = seen(at := before[steps])
    present = np.hstack([_scores(now), 2**0.5 * _scores(taken(steps))])
    pasts = [seen(first[steps]), now - seen(before[at]), taken(at) * (back[at, None] > 0)]
    pasts += [seen(at := before[at]) for _ in range(LAGS)]
    pasts = [*map(_scores, pasts)]
    errors = np.concatenate([_td_errors(agent, slots) for slots in _chunks(window[steps])])
    # An ending that comes by a hidden clock would drown the other surprises.
    midway = errors * ~replay.columns["terminated"][window[steps]]
    return max(_gain(x, present, pasts, first[steps]) for x in (errors, midway))


def _gain(
    surprises: np.ndarray, present: np.ndarray, pasts: list[np.ndarray], episodes: np.ndarray
) -> float:
    """How much more of the largest surprises their neighbours share, with the best of `pasts`."""
    largest = np.argsort(-abs(surprises))[:SURPRISES]
    if not len(largest := largest[surprises[largest] != 0]) > OUTLIERS:
        return 0
    weights = np.minimum(abs(surprises[largest]), abs(surprises[largest[OUTLIERS]])).astype(float)

    def distances(scores: np.ndarray) -> np.ndarray:
        """Squared, less a constant in each row."""
        return np.einsum("ij,ij->i", scores, scores) - 2 * scores[largest] @ scores.T

    def shared(apart: np.ndarray) -> float:
        nearest = np.argpartition(apart, NEIGHBOURS, axis=1)[:, :NEIGHBOURS]
        shares = surprises[nearest].mean(axis=1) / surprises[largest]
        return float(np.average(shares.clip(-1, 1), weights=weights**2))

    apart = distances(present)
    apart[episodes[largest, None] == episodes] = np.inf  # an episode is like itself
    return max(shared(apart + distances(past)) for past in pasts) - max(0, shared(apart))


def _td_errors(agent: Agent, slots: np.ndarray) -> np.ndarray:
    q, replay = agent.q, agent.replay
    chooser = make_chooser(Device(), q.engine.architecture.parts)
    seen, later = replay.seen_at(replay.before(slots)), replay.seen_at(slots)
    values, next_values = (
        q.head.in_rewards(chooser.narrowed(q.values(agent.learner.policy_network, x), q.gap_share))
        for x in (seen, later)
    )
    ahead = chooser.pick(next_values, chooser.best(next_values, legal_actions(later)))
    discounts = replay.gamma * ~replay.columns["terminated"][slots]
    expected = chooser.pick(values, replay.columns["action"][slots])
    return replay.rewards_to_learn[slots] + discounts * ahead - expected


def _features(replay: ReplayBuffer, slots: np.ndarray) -> np.ndarray:
    return folded(np, as_features(np, replay.seen_at(slots), FEATURES, FEATURES), FEATURES)


def _scores(features: np.ndarray) -> np.ndarray:
    """Standardised, so that every column counts alike, and all of them together count as one."""
    varied = features[:, np.ptp(features, axis=0) > 0].astype(float)
    scores = (varied - varied.mean(axis=0)) / varied.std(axis=0)
    return (scores / max(1, varied.shape[1]) ** 0.5).astype(np.float32)


def _chunks(slots: np.ndarray) -> Iterator[np.ndarray]:
    return (slots[start : start + CHUNK] for start in range(0, len(slots), CHUNK))
