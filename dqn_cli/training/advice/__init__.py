"""What a run saw that its user should know, and what to try. A healthy run gets no advice."""

import dataclasses
import functools
import math
import statistics

import numpy as np

from dqn_cli.agent.agent import Agent
from dqn_cli.display import number, several
from dqn_cli.envs.episodes import total_steps
from dqn_cli.inference.intervals import FEWEST_FOR_INTERVAL
from dqn_cli.settings import Settings
from dqn_cli.storage.logs import Row
from dqn_cli.training.advice.recorded import plays_back_data
from dqn_cli.training.validation import statistics as stats
from dqn_cli.training.validation.validator import Standing, Verdict

OFTEN = 0.2  # the share of the test's episodes from which something is a habit
BEYOND = 0.25  # of the span of possible returns, by which values must lie outside it
LATEST = 5  # rows of metrics that stand for the end of the run


@dataclasses.dataclass(frozen=True)
class Evidence:
    settings: Settings
    agent: Agent
    rows: list[Row]
    standing: Standing
    verdict: Verdict
    random_returns: list[float]  # on the first of the verdict's episodes
    stopped_by: str
    history_helps: bool

    def column(self, name: str) -> list[float]:
        return [row[name] for row in self.rows if name in row]

    @functools.cached_property
    def steps(self) -> tuple[np.ndarray, np.ndarray]:
        """The rewards of the replay's steps, and whether each was terminal."""
        replay = self.agent.replay
        is_step = replay.columns["back"] > 0
        return replay.rewards_to_learn[is_step], replay.columns["terminated"][is_step]


def advise(seen: Evidence) -> list[str]:
    if not seen.agent.learner.updates:
        return []
    if alone := not seen.verdict.solved and _no_reward(seen):  # it would set off others
        return [alone]
    troubles = _inflated, _loops, _hides_state, _memorised, _like_chance, _disasters, _still_rising
    checks = [_nothing_held_out, *(() if seen.verdict.solved else troubles)]
    return [sentence for check in checks if (sentence := check(seen))]


def _no_reward(seen: Evidence) -> str | None:
    (rewards, terminal), returns = seen.steps, seen.column("eval/return") + seen.verdict.returns
    earlier = seen.column("train/episode_return")  # of steps that the replay has lost, too
    if not len(rewards) or np.ptp(rewards) or max(len(set(x)) for x in (returns, earlier)) > 1:
        return None
    if rewards[0] and terminal.any():  # then the length of an episode is the reward
        return None
    way_out = "a longer --time-limit" if seen.settings.search else "--search"
    return (
        f"No reward was ever found: every step paid {number(rewards[0])}. Try {way_out}, or let "
        "the environment pay for progress."
    )


def _inflated(seen: Evidence) -> str | None:
    s, (rewards, terminal) = seen.settings, seen.steps
    if s.munchausen or not (values := seen.column("train/q_mean")[-LATEST:]):
        return None  # Munchausen's values hold more than rewards
    longest = max(seen.column("train/episode_length"), default=math.inf)
    horizon = 1 / (1 - s.gamma) if s.gamma < 1 else min(longest, seen.agent.steps)
    low, high = (
        horizon * float(pick(rewards[~terminal], initial=0)) + pick(rewards[terminal], initial=0)
        for pick in (np.min, np.max)
    )
    value, spare = statistics.median(values), BEYOND * (high - low)
    if low == high or low - spare <= value <= high + spare:
        return None
    ways_out = "a --gamma below 1" if s.gamma == 1 else "a lower --learning-rate"
    return (
        f"The Q-values have outgrown any return: they are near {number(value)}, and the rewards "
        f"allow {number(low)} to {number(high)}. Try {ways_out}, or a longer "
        "--target-update-interval."
    )


def _loops(seen: Evidence) -> str | None:
    played, (rewards, terminal) = seen.verdict.played, seen.steps
    cut = [episode for episode in played if not episode.terminated]
    if not (cut and terminal.any()) or len(cut) < OFTEN * len(played):
        return None
    # An ending is worth having if it pays more than going on as these episodes did.
    going_on = statistics.fmean(episode.total_reward for episode in cut)
    if rewards[terminal].max() <= going_on:
        return None
    # Where an ending pays nothing of its own, it may come by chance, as often to any policy.
    pays = rewards[terminal].max() > rewards[~terminal].max(initial=-np.inf)
    if not pays and 2 * (len(played) - len(cut)) / total_steps(played) > terminal.mean():
        return None
    ways_out = "a lower --gamma, so that waiting costs more"
    ways_out += ", or --memory, so that it can notice a loop" * (not seen.settings.memory)
    return (
        f"The greedy policy loops or idles until the step limit in {len(cut) / len(played):.0%} of "
        f"its episodes, though training found endings that pay better. Try {ways_out}."
    )


def _hides_state(seen: Evidence) -> str | None:
    if not seen.history_helps:
        return None
    return (
        "The observation seems to hide something: an episode's earlier steps foretell what the "
        "latest one does not. Try --memory."
    )


def _nothing_held_out(seen: Evidence) -> str | None:
    memory = seen.agent.q.engine.architecture.memory
    if seen.settings.eval_env_args or not seen.verdict.returns:
        return None
    if not plays_back_data(seen.agent.replay, memory.size if memory else 0):
        return None
    return (
        "The environment seems to play back recorded data, and the policy was tested on the data "
        "that it learnt from, perhaps by heart. Hold some out with --eval-env-arg."
    )


def _memorised(seen: Evidence) -> str | None:
    """Each side is held against its own chance, and a period of fixed length is scaled to match."""
    trained, tested = seen.column("train/episode_return"), seen.verdict.returns
    if not seen.settings.eval_env_args or len(trained) < 2 * LATEST or not seen.random_returns:
        return None
    scale, last = 1.0, slice(-max(LATEST, len(trained) // 8), None)
    if len(lengths := {episode.length for episode in seen.verdict.played}) == 1:
        scale = lengths.pop() / statistics.fmean(seen.column("train/episode_length")[last])
    lately, mean = trained[last], statistics.fmean(tested)
    gain = scale * (statistics.fmean(lately) - trained[0])
    is_higher = stats.surely_above([scale * x for x in lately], tested)
    if not is_higher or gain <= max(2 * (mean - statistics.fmean(seen.random_returns)), 0):
        return None
    return (
        f"It does far better in training, at {number(statistics.fmean(lately))}, than on the "
        f"held-out arguments, at {number(mean)}. It may have learnt its data by heart. Train on "
        "more varied data, or try a higher --weight-decay."
    )


def _like_chance(seen: Evidence) -> str | None:
    chance, returns = seen.random_returns, seen.verdict.returns
    # Where chance has disasters, its mean is far lower than so few episodes can show.
    if not FEWEST_FOR_INTERVAL <= len(chance) >= seen.standing.disasters.episodes_to_rule_out():
        return None
    if stats.surely_wins(returns, chance) or stats.surely_above(returns, chance):
        return None
    then = "" if seen.settings.memory else ", or try --memory"
    return (
        "The policy is not clearly better than chance. Try a longer --time-limit. If that does not "
        f"help, check that the observation shows what a good choice depends on{then}."
    )


def _disasters(seen: Evidence) -> str | None:
    verdict = seen.verdict
    met = np.count_nonzero(stats.disaster_losses(np.array(verdict.returns)))
    if 0 < met < OFTEN * len(verdict.returns):
        return (
            f"The policy has rare disasters: {met:,} of its {len(verdict.returns):,} test "
            f"episodes, as low as {number(min(verdict.returns))}. Try a longer --time-limit, so "
            "that training meets more of them."
        )
    if not verdict.hidden_disasters:
        return None
    return (
        f"Training met {several(verdict.hidden_disasters, 'rare disaster')}, which the test was "
        "too short to rule out, so the interval allows for them. Try dqn eval with more --episodes."
    )


def _still_rising(seen: Evidence) -> str | None:
    if seen.stopped_by == "plateau" or not stats.is_rising(seen.standing.history):
        return None
    return (
        "The return was still rising when the run stopped. Try --resume, with more --steps or a "
        "longer --time-limit."
    )
