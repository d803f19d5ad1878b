"""Atari games on ale-py's threaded vector environment, preprocessed as by Mnih et al. 2015."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from dqn_cli.envs.group import StepResult
from dqn_cli.envs.observations import Observations
from dqn_cli.envs.rules import Rule
from dqn_cli.envs.source import Source
from dqn_cli.errors import InputError, import_extra

FIRE_STEPS = 2  # for long enough that sticky actions cannot swallow it
REGISTERED = ("repeat_action_probability", "full_action_space", "max_num_frames_per_episode")
# For every id, whatever it registers, so that no frame is skipped twice. A game starts with fewer
# than `noop_max` idle frames, as many as its seed says, and then with FIRE.
PREPROCESSING = {"frameskip": 4, "noop_max": 30, "use_fire_reset": True}
MOST_FRAMES = 1000  # that are skipped or idle


def options(source: Source) -> dict[str, Any] | None:
    """The vector environment's options, if the source is an Atari game seen as pixels."""
    spec = source.spec()
    if not spec or spec.entry_point != "ale_py.env:AtariEnv":
        return None
    if source.arguments.get("obs_type") == "ram":
        return None
    known = *REGISTERED, *PREPROCESSING
    if unknown := sorted(source.arguments.keys() - known):
        raise InputError(f"Atari takes no argument {unknown[0]}. It takes {', '.join(known)}.")
    given = {name: spec.kwargs[name] for name in ("game", *REGISTERED)}
    given |= PREPROCESSING | source.arguments
    for name, least in ("frameskip", 1), ("noop_max", 0):
        if type(given[name]) is not int or not least <= given[name] <= MOST_FRAMES:
            raise InputError(f"Give {name} as a whole number from {least} to {MOST_FRAMES:,}.")
    if given["use_fire_reset"] not in (True, False):
        raise InputError("Give use_fire_reset as true or false.")
    if source.max_episode_steps:
        given["max_num_frames_per_episode"] = given["frameskip"] * source.max_episode_steps
    return given


class AtariGroup:
    """All copies always step, so copies that are not asked for lose their place in the game."""

    seed_lasts = 4000.0  # a new seed reloads the ROM, which takes as long as 200 steps
    truncation_cuts = True  # only the frame limit truncates a game
    seeds_together = False

    def __init__(self, options: dict[str, Any], size: int, threads: int) -> None:
        from ale_py import Action
        from ale_py.vector_env import AtariVectorEnv

        self.size = size
        own_fire: Any = options | {"use_fire_reset": False}  # ale-py's would precede the no-ops
        try:
            self.env = AtariVectorEnv(
                num_envs=size,
                num_threads=threads,
                stack_num=1,
                reward_clipping=False,
                **own_fire,
            )
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"Atari cannot start with {options}. Check --env-arg.") from error
        self._lives: np.ndarray = self.env.reset()[1]["lives"]  # must precede a partial reset
        self._rows: slice | list[int] | None = None  # of the step that is under way
        buttons = self.env.ale.get_action_set()
        fires = options["use_fire_reset"] and Action.FIRE in buttons
        self._fire = buttons.index(Action.FIRE) if fires else None
        self._ages = np.zeros(size, int)  # steps since each game began
        self._rule: Callable[[Any], Any] | None = None

    def reset(self, copies: list[int], seeds: Sequence[int | None]) -> Observations:
        self._drain()
        numbers = np.array([-1 if seed is None else seed for seed in seeds])
        chosen = np.isin(np.arange(self.size), copies)
        self._frames, info = self.env.reset(seed=numbers, options={"reset_mask": chosen})
        self._lives[copies] = info["lives"][copies]
        self._ages[copies] = 0
        return {"image0": self._frames[copies, 0, ..., None]}

    def send(self, copies: list[int], actions: list[int]) -> None:
        if self._rule:
            actions = [self._rule(self._frames[copy, 0]) for copy in copies]
        every_action = np.zeros(self.size, np.int64)
        self._rows = slice(None) if len(copies) == self.size else copies  # a slice copies no frame
        every_action[self._rows] = actions
        if self._fire is not None:
            every_action[self._ages < FIRE_STEPS] = self._fire
        self._ages += 1
        self.env.send(every_action)

    def receive(self) -> StepResult:
        rows, self._rows = self._rows, None
        self._frames, rewards, terminated, truncated, info = self.env.recv()
        life_lost, self._lives = info["lives"] < self._lives, info["lives"].copy()
        return StepResult(
            {"image0": self._frames[rows, 0, ..., None]},
            rewards[rows].astype(float).tolist(),
            terminated[rows].tolist(),
            truncated[rows].tolist(),
            {row: {} for row in np.flatnonzero((terminated | truncated)[rows]).tolist()},
            life_lost[rows].tolist(),
        )

    def follow(self, rule: Rule | None) -> int:
        self._rule = rule.bound_to(self.env) if rule else None
        return 1

    def close(self) -> None:
        self._drain()
        self.env.close()

    def _drain(self) -> None:
        """A step that was sent must be collected before anything else."""
        if self._rows is not None:
            self.receive()


class _Start(gym.Wrapper):
    """`AtariGroup`'s start of a game, for a single one that steps a frame at a time."""

    def __init__(self, env: gym.Env, options: dict[str, Any]) -> None:
        super().__init__(env)
        buttons = env.get_wrapper_attr("get_action_meanings")()
        fire = [buttons.index("FIRE")] if options["use_fire_reset"] and "FIRE" in buttons else []
        self._no_ops, self._start = options["noop_max"], fire * FIRE_STEPS * options["frameskip"]

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        for _ in range(self.np_random.integers(max(1, self._no_ops))):
            observation, *_, info = self.env.step(0)
        self._firing = self._start.copy()
        return observation, info

    def step(self, action: Any) -> tuple:
        return self.env.step(self._firing.pop() if self._firing else action)


def make_single(source: Source, options: dict[str, Any], **extra: Any) -> gym.Env:
    """One game with the same preprocessing, which unlike the vector environment can render."""
    import_extra("cv2", "atari", "A single Atari game")
    skip = options["frameskip"]
    arguments = {name: x for name, x in source.arguments.items() if name not in PREPROCESSING}
    limit = source.max_episode_steps and skip * source.max_episode_steps  # in frames
    env = Source(source.env, arguments, limit).make(frameskip=1, **extra)
    return gym.wrappers.AtariPreprocessing(_Start(env, options), noop_max=0, frame_skip=skip)
