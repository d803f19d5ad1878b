"""A trained policy: raw observations in, actions that the environment accepts out."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from dqn_cli import engines
from dqn_cli.agent.actor import Actor
from dqn_cli.agent.q_function import QFunction
from dqn_cli.engines.architecture import Architecture
from dqn_cli.engines.base import Device, Engine
from dqn_cli.envs import atari
from dqn_cli.envs.actions import ActionLayout, Choice
from dqn_cli.envs.group import Spaces
from dqn_cli.envs.observations import MASK, Observations, row_count, rows_of, with_rows
from dqn_cli.envs.source import EnvLike, Source
from dqn_cli.errors import BadStep, InputError, RunError
from dqn_cli.settings import loading
from dqn_cli.storage import checkpoint
from dqn_cli.storage.checkpoint import Checkpoint
from dqn_cli.usercode import Name

log = logging.getLogger(__name__)


def load(
    path: str | Path, *, network: str | None = None, device: str = "cpu", engine: str = "auto"
) -> "Policy":
    """Open a checkpoint, or a run's best one. A network of your own must be named again."""
    saved = checkpoint.load(path)
    try:
        return Policy(saved, network=network, device=device, engine=engine, folder=Path(path))
    except (InputError, RunError):
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        raise InputError(
            f"{path} is damaged: its description makes no network ({error})."
        ) from None


def refuse_misfit(saved: Checkpoint, engine: Engine, way_out: str) -> None:
    found, wanted = (
        {k: v.shape for k, v in w.items()} for w in (saved.weights, engine.weights("online"))
    )
    for name in sorted(found.keys() | wanted.keys()):
        if found.get(name) != wanted.get(name):
            raise InputError(
                f"The checkpoint's weights do not fit: {name} has the shape {found.get(name)}, "
                f"and the network needs {wanted.get(name)}. {way_out}"
            )


@contextlib.contextmanager
def _refusing_misfits() -> Iterator[None]:
    try:
        yield
    except BadStep as error:
        raise InputError(f"{error}.") from None


class Policy:
    """With memory or a frame stack, `act` remembers: call `reset` as each episode starts.

    An array that already stacks the frames, oldest first, is taken as it is.
    """

    def __init__(
        self,
        saved: Checkpoint,
        *,
        network: str | None = None,
        device: str = "cpu",
        engine: str = "auto",
        folder: Path = Path(),
    ) -> None:
        """The user's code may have been copied along, and is looked for near `folder`."""
        about, self._folder = saved.about, folder
        self.spaces, self.steps = about.spaces, about.steps
        if not network:
            Name.parse(about.settings.network).require_given("--network", folder)
        network = network or about.settings.network
        hardware = loading.checked({"device": device, "engine": engine})
        hardware |= {"batch_size": 1, "cuda_graph": False, "bfloat16": False}
        settings = replace(about.settings, network=network, **hardware)
        architecture = Architecture.of(self.spaces, settings)
        self.settings = engines.choose(architecture, settings)
        self.q = QFunction(engines.build(architecture, self.settings), self.settings)
        refuse_misfit(saved, self.q.engine, "Is this the network that it was trained with?")
        self.q.engine.load("online", saved.weights)
        self.q.head.restore(about.head)
        self._decode = self.spaces.actions.decoder()
        self._decode_batch = self.spaces.actions.batch_decoder()
        self._shows_combinations = self.spaces.actions != self.spaces.actions.shown
        self._lock = threading.Lock()  # an engine has one set of buffers
        self._expects_mask = self.spaces.mask_from is not None
        self._actor, self._blank_actor = (
            Actor(self.q, self.spaces, "online", host=Device()) for _ in range(2)
        )
        self._taken: list[Choice] = []  # the action before, unless an episode begins
        self._beginning: set[int] = set()  # the rows of a batch that `reset` has named

    def q_values(self, observation: Any) -> np.ndarray:
        """The expected discounted return of each action, in the environment's reward units.

        Above 4,096 combinations, there is an entry for each value of each part, and an action is
        worth the mean of its parts' entries.

        `observation` follows those that `act` has seen, and is not remembered.
        """
        with self._lock, _refusing_misfits():
            return self._actor.q_values(self._inputs_for([observation]))[0]

    def act(self, observation: Any, mask: Any = None) -> Any:
        """The best legal action. A mask inside a Dict observation is found by itself."""
        return self._decode(self._choose([observation], None if mask is None else [mask])[0])

    def act_batch(self, observations: Any, masks: Any = None) -> Any:
        """`act` for a list of observations, or for a `VectorEnv`'s, as a batch for its `step`.

        With memory or a frame stack, each row is an episode of its own. A row whose mask allows
        nothing is taken to be over, and gets any action.
        """
        return self._decode_batch(self._choose(observations, masks, may_be_over=True))

    def reset(self, rows: ArrayLike | None = None) -> None:
        """Begin a new episode. Of a batch, `rows` may say where, by numbers or by flags."""
        with self._lock:
            if rows is None:
                self._actor.keep([])
                self._taken, self._beginning = [], set()
            elif self._taken and np.size(rows):
                try:
                    self._beginning |= {*np.arange(len(self._taken))[np.ravel(rows)].tolist()}
                except IndexError:
                    raise InputError(f"The batch has {len(self._taken)} rows to reset.") from None

    def new_actor(self, spaces: Spaces | None = None) -> Actor:
        """An actor with episodes of its own, in an environment with these spaces or training's."""
        return Actor(self.q, spaces or self.spaces, "online")

    def source(self, env: EnvLike | None = None, env_args: dict[str, Any] | None = None) -> Source:
        """The environment to evaluate on. One that is the user's own code must be named again."""
        s = self.settings
        trained_on = Name.parse(s.env)
        if env is None and not s.env:
            raise InputError(
                "This policy was trained on logged episodes. Name its environment with --env."
            )
        if env is None:
            trained_on.require_given("--env", self._folder)
            env = s.env
        # Arguments belong to their environment, which may have moved to another folder.
        given = Name.of(env)
        same = given.label == trained_on.label or "object" in (given.kind, trained_on.kind)
        stored = s.env_args | s.eval_env_args if same else {}
        if s.batched:  # an id's single form takes a seed for each episode, and can be filmed
            stored.pop("num_envs", None)
        return Source(env, stored | (env_args or {}), s.max_episode_steps)

    def make_env(self, env: EnvLike | None = None, **arguments: Any) -> Any:
        """One environment whose observations this policy takes, with Atari's preprocessing."""
        source = self.source(env, arguments)
        # These may be any of the game's own, such as a render_mode.
        preprocessing = {name: arguments[name] for name in arguments.keys() & atari.PREPROCESSING}
        pixels = atari.options(self.source(env, preprocessing))
        return atari.make_single(source, pixels) if pixels else source.make()

    def _inputs_for(self, observations: Any) -> Observations:
        inputs = self._actor.inputs_for(observations, self._taken)
        if rows := [row for row in self._beginning if row < row_count(inputs)]:
            first = self._blank_actor.inputs_for(observations)
            return with_rows(inputs, rows, rows_of(first, rows))
        return inputs

    def _choose(self, observations: Any, masks: Any, may_be_over: bool = False) -> list[Choice]:
        actions = self.spaces.actions
        with self._lock, _refusing_misfits():
            inputs = self._inputs_for(observations)
            if masks is None and self.spaces.mask_from == "observation":
                is_list = isinstance(observations, list)
                masks = [x[MASK] for x in observations] if is_list else observations[MASK]
            given = [] if masks is None else actions.masks_of_batch(masks)
            if masks is not None and len(given) != row_count(inputs):
                raise InputError(f"Got {len(given)} masks for {row_count(inputs)} observations.")
            by_combination = self._shows_combinations and any(
                map(actions.masks_combinations, given)
            )
            layout = actions.shown if by_combination else actions
            legal = self._legal(given, layout)
            if not (may_be_over or legal is None or layout.is_possible(legal).all()):
                raise InputError("The action mask allows no action.")
            self._actor.inputs, self._beginning = inputs, set()
            choose = self._actor.greedy_in_parts if by_combination else self._actor.greedy
            self._taken = choose(legal)
            return self._taken

    def _legal(self, masks: list[Any], actions: ActionLayout) -> np.ndarray | None:
        if masks:
            return actions.legal_rows(masks)
        if self._expects_mask:
            self._expects_mask = False
            log.warning(
                "This policy was trained with an action mask, so it knows nothing of illegal "
                "actions. Pass the mask: policy.act(observation, mask)."
            )
        return None
