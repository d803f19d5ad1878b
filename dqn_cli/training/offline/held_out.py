"""Pick a policy, and say when to stop, by the loss on logged steps that it never learnt from."""

from collections.abc import Iterator

import msgspec
import numpy as np
from msgspec.structs import replace

from dqn_cli.agent.agent import Agent, new_replay
from dqn_cli.agent.conservative import Conservative
from dqn_cli.agent.replay import Batch
from dqn_cli.agent.targets import td_target
from dqn_cli.datasets.loading import Loaded
from dqn_cli.storage.checkpoint import Checkpoint, policy_of
from dqn_cli.storage.logs import Row
from dqn_cli.training.schedule import next_multiple

ROWS = 500  # that are scored at once
SETTLING = 4  # horizons, over which rewards must have been carried back
FEWEST_STEPS_APART, GROWTH = 250, 1.1  # between two evaluations
LEAP = 0.04  # by which the loss must fall to be worth more training
LEAST_PATIENCE = 2000


class Score(msgspec.Struct, frozen=True):
    td_error: float
    surprise: float  # at the logged actions: the conservative term
    weight: float  # of that
    agreement: float  # the share of the logged actions that the policy would take too

    def loss(self, weight: float) -> float:
        return self.td_error + weight * self.surprise


class HeldOutState(msgspec.Struct):
    loaded: Loaded
    due: float = 0
    evaluated_at: int = 0
    leapt_at: int = 0
    leap: Score | None = None  # the last that was clearly better than those before
    best: tuple[Checkpoint, Score] | None = None


class HeldOut:
    def __init__(self, agent: Agent, state: HeldOutState) -> None:
        s, steps = agent.settings, state.loaded.held_out
        self._agent, self.state = agent, state
        own = replace(s, n_envs=1, buffer_size=len(steps) + 2 * (s.frame_stack + 1))
        self._replay = new_replay(agent.q.engine, agent.spaces, own)
        self._replay.add_logged(steps)
        syncs = SETTLING * state.loaded.horizon  # each carries them one step
        self.settled_at = s.learning_starts + syncs * s.target_update_interval
        state.due = state.due or self._next_evaluation(0)

    def evaluate(self) -> Row:
        """Until the values have settled, a low TD error says little, and the latest policy wins."""
        state, steps, score = self.state, self._agent.steps, self._score()
        loss, is_early = score.loss(score.weight), state.evaluated_at < self.settled_at
        if is_early or not state.best or loss < state.best[1].loss(score.weight):
            state.best = policy_of(self._agent), score
        if is_early or not state.leap or loss < state.leap.loss(score.weight) - LEAP:
            state.leap, state.leapt_at = score, steps
        state.due, state.evaluated_at = self._next_evaluation(steps), steps
        row = {"loss": loss, "td_error": score.td_error, "agreement": score.agreement}
        return {f"held_out/{name}": value for name, value in row.items()}

    def has_stalled(self) -> bool:
        state, steps = self.state, self._agent.steps
        patience = self._agent.settings.patience or max(LEAST_PATIENCE, state.leapt_at // 2)
        return steps == state.evaluated_at >= max(self.settled_at, state.leapt_at + patience)

    def batches(self) -> Iterator[Batch]:
        """Of all held-out steps."""
        replay, slots = self._replay, np.flatnonzero(self.state.loaded.held_out.is_step)
        for start in range(0, len(slots), ROWS):
            yield replay.gather(replay.device.put_all(replay.draw(slots[start : start + ROWS])))

    def _score(self) -> Score:
        agent, scores, sizes = self._agent, [], []
        q, device = agent.q, agent.q.engine.device
        for batch in self.batches():
            targets, seen = td_target(q, batch, agent.settings, noise=False), batch.observations
            outputs = q.engine.predict(agent.learner.policy_network, seen)
            errors = q.head.error(q.chooser.pick(outputs, batch.actions), targets)
            same = device.get(q.best(q.head.values_of(outputs), seen) == batch.actions)
            logged = device.put(np.ones(len(same), "f4"))
            term = Conservative(q, batch, logged, agent.replay.logged).loss(outputs)
            scores.append((float(errors.mean()), *term, same.mean()))
            sizes.append(len(same))
        return Score(*np.average(scores, axis=0, weights=sizes).tolist())

    def _next_evaluation(self, steps: int) -> float:
        if (every := self._agent.settings.eval_every) is not None:
            return next_multiple(steps, every)
        return max(steps + FEWEST_STEPS_APART, steps * GROWTH)
