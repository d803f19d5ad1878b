"""The parts of a run that has an environment."""

import dataclasses
import logging
from contextlib import ExitStack, closing
from typing import Any

from dqn_cli.datasets.dataset import DataSet
from dqn_cli.datasets.loading import load
from dqn_cli.envs.episodes import Episodes
from dqn_cli.envs.rules import RuleLike
from dqn_cli.envs.seeds import Purpose, episode_seed, seed_globals
from dqn_cli.envs.task import Task
from dqn_cli.settings import Settings
from dqn_cli.training import choices
from dqn_cli.training.metrics import Metrics
from dqn_cli.training.online.second_core import SecondCore
from dqn_cli.training.parts import Parts, RunState
from dqn_cli.training.validation import stored
from dqn_cli.training.validation.player import Player
from dqn_cli.training.validation.validator import Validator
from dqn_cli.training.yardsticks import Yardsticks

log = logging.getLogger(__name__)

REHEARSED_HORIZONS = 2  # each rehearsal carries the rewards one step further back


@dataclasses.dataclass
class OnlineParts(Parts):
    episodes: Episodes
    player: Player
    validator: Validator
    yardsticks: Yardsticks
    workers: int
    second_core: SecondCore

    @classmethod
    def of(
        cls, task: Task, s: Settings, baseline: RuleLike | None, stack: ExitStack
    ) -> "OnlineParts":
        agent = choices.build_agent(task.spaces, s)
        stack.enter_context(agent.q.engine.training())
        group = stack.enter_context(closing(task.open(s.n_envs, local=s.one_instance)))
        episodes = Episodes(group, s, len(task.spaces.actions.spans))
        player = stack.enter_context(closing(Player(task, agent, episodes, s, baseline)))
        player.check_rule()
        judges = Validator(s, player.goal.value, player.play), Yardsticks(player.play_yardstick, s)
        workers = 0 if s.one_instance else task.workers(s.n_envs)
        core = stack.enter_context(closing(SecondCore(task, episodes, s)))
        return cls(s, task.spaces, agent, Metrics(agent), episodes, player, *judges, workers, core)

    @property
    def goal(self) -> float | None:
        return self.validator.goal

    def begin(self, data: DataSet | None) -> None:
        if data:
            loaded = load(data, self.spaces, self.settings, self.agent.replay.add_logged, False)
            self.agent.rehearsals = REHEARSED_HORIZONS * loaded.horizon
        self._seed_globals()
        self.episodes.start()
        self.agent.begin(self.episodes.observations)

    def go_on(self) -> None:
        self._seed_globals()
        if lost := self.agent.rejoin(self.episodes):
            log.warning(
                f"{len(lost)} of {self.settings.n_envs} episodes could not be brought back, and "
                "restart: the environment does not repeat itself for a seed, or its seed was very "
                "long ago. The run goes on, but not exactly as an unbroken one."
            )

    def limit_reached(self) -> str:
        return "solved" if self.validator.solved else super().limit_reached()

    def has_stalled(self) -> bool:
        steps, validator, search = self.agent.steps, self.validator, self.agent.search
        if steps != validator.standing.validated_at:
            return False
        if validator.has_converged(steps):
            return True
        is_hopeful = search and search.bouts.is_hopeful(steps, validator.patience_ends_at)
        return not is_hopeful and validator.stalled(steps)

    def _own_state(self) -> dict[str, Any]:
        return {"episodes": self.episodes.state(), "validation": stored.state_of(self.validator)}

    def _restore_own(self, saved: RunState) -> None:
        if not (saved.episodes and saved.validation):
            raise ValueError("it lacks its episodes or its best policy")
        self.episodes.restore(saved.episodes)
        stored.restore(self.validator, saved.validation, self.settings)

    def _seed_globals(self) -> None:
        """Afresh, so that it does not matter how many copies have drawn from them while opening."""
        seed_globals(episode_seed(self.settings.seed, Purpose.TRAINING, -1 - self.agent.steps))
