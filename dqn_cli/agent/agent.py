"""The agent as the loop sees it: it acts, stores and learns."""

import operator

import msgspec

from dqn_cli.agent.actor import Actor, ActorState
from dqn_cli.agent.exploration import Explorer, ExplorerState
from dqn_cli.agent.learner import Learner, LearnerState
from dqn_cli.agent.mirroring import Mirroring
from dqn_cli.agent.q_function import QFunction
from dqn_cli.agent.replay.buffer import ReplayBuffer, ReplayState
from dqn_cli.agent.search import Search, SearchState
from dqn_cli.engines.base import Engine
from dqn_cli.envs.actions import Choice
from dqn_cli.envs.episodes import Episodes, Step
from dqn_cli.envs.group import Spaces
from dqn_cli.envs.memory import as_seen_by_network
from dqn_cli.envs.observations import Observations
from dqn_cli.settings import Settings
from dqn_cli.settings.defaults import LOGGED_SYNC_UPDATES


class AgentState(msgspec.Struct):
    steps: int
    actions: list[Choice]
    greedy: list[bool]
    actor: ActorState
    replay: ReplayState
    learner: LearnerState
    explorer: ExplorerState
    search: SearchState | None
    rehearsals: int


def new_replay(engine: Engine, spaces: Spaces, s: Settings) -> ReplayBuffer:
    return ReplayBuffer(
        s.buffer_size,
        as_seen_by_network(spaces, s.memory).fields,
        n_envs=s.n_envs,
        gamma=s.gamma,
        n_steps=s.n_steps,
        frame_stack=s.frame_stack,
        greedy_windows=s.greedy_windows,
        action_parts=len(engine.architecture.parts),
        device=engine.device,
        seed=s.seed,
    )


class Agent:
    def __init__(self, engine: Engine, spaces: Spaces, settings: Settings) -> None:
        s = self.settings = settings
        self.spaces = spaces
        self.q = QFunction(engine, settings)
        self.actor = Actor(self.q, spaces, "online", noise=True)
        self.explorer = Explorer(settings, spaces.actions.spans)
        self.replay = new_replay(engine, spaces, settings)
        mirroring = Mirroring(spaces, engine.device) if s.mirror_boards and not s.memory else None
        self.learner = Learner(self.q, self.replay, settings, mirroring)
        self.search = Search(self.q, self.replay, settings) if s.search else None
        self.steps = 0
        self.rehearsals = 0  # those on logged steps that are still to come, before the first step
        self.actions: list[Choice] = []  # those of the step that is under way
        self._is_greedy: list[bool] = []  # for each of them
        self._was_greedy: list[bool] = []  # and for each of the step before
        self._seen: tuple[Observations, Observations] = {}, {}  # before and after the last step
        self.can_save = False  # not from `act` until `learn` ends, while it is half updated

    def begin(self, observations: Observations) -> None:
        """Choose the first actions of a new run."""
        self.actor.see(observations)
        self._choose()

    def act(self, last_step: Step | None) -> list[Choice]:
        """Take in the last step, and choose the next actions. At a start, keep those chosen."""
        self.can_save = False
        if last_step:
            self.steps += len(last_step.actions) - len(last_step.idle)
            before = self.actor.newest_frames()
            self._seen = before, self.actor.see(last_step.next_observations, last_step.actions)
            if begun := [*last_step.ended, *last_step.idle]:
                self.actor.restart(last_step.latest, begun)
                self.explorer.restart(begun)
            self.explorer.observe(last_step.rewards, last_step.terminal, self.steps, last_step.idle)
            if self.search:
                self.search.observe(last_step.rewards, last_step.ended, self.steps)
            self._choose()
        return self.actions

    def store(self, step: Step | None) -> None:
        if step:
            before, after = self._seen
            self.replay.extend(
                before,
                step.actions,
                step.rewards,
                step.terminal,
                after,
                step.ended,
                self._was_greedy,
                step.idle,
            )

    def learn(self) -> None:
        self.learner.learn(self.steps)
        if self.search:
            self.search.learn()
        self.can_save = True

    def rehearse(self) -> None:
        self.can_save = False
        self.learner.rehearse(LOGGED_SYNC_UPDATES)
        self.rehearsals -= 1
        if not self.rehearsals:
            self._choose()
        self.can_save = True

    def study(self, steps: int) -> None:
        """With no environment, let so many steps pass, and learn what is due in them."""
        self.can_save = False
        self.steps += steps
        self.learn()

    def rejoin(self, episodes: Episodes) -> list[int]:
        """Bring back the running episodes. Those that restart instead are ended, and listed."""
        if lost := episodes.bring_back():
            self.can_save = False
            self.replay.end_episodes(lost)
            self.explorer.restart(lost)
            if self.search:
                self.search.restart(lost, self.steps)
            self.actor.restart(episodes.observations, lost)
            self._choose()
            self.can_save = True
        return lost

    def state(self) -> AgentState:
        return AgentState(
            steps=self.steps,
            actions=self.actions,
            greedy=self._is_greedy,
            actor=self.actor.state(),
            replay=self.replay.state(),
            learner=self.learner.state(),
            explorer=self.explorer.state(),
            search=self.search.state() if self.search else None,
            rehearsals=self.rehearsals,
        )

    def restore(self, state: AgentState) -> None:
        self.steps, self.actions, self._is_greedy = state.steps, state.actions, state.greedy
        self.rehearsals = state.rehearsals
        self.actor.restore(state.actor)
        self.replay.restore(state.replay)
        self.learner.restore(state.learner)
        self.explorer.restore(state.explorer)
        if self.search and state.search:
            self.search.restore(state.search)

    def _choose(self) -> None:
        if self.search and self.search.bouts.searching:
            self.explorer.stop_waiting(self.steps)
            greedy, wanted = self.search.steer(self.actor)
        else:
            greedy = wanted = self.actor.greedy()
        self.actions = self.explorer.act(wanted, self.actor.legal(), self.steps)
        self._was_greedy = self._is_greedy
        self._is_greedy = list(map(operator.eq, self.actions, greedy))
