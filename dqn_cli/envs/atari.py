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

FRAME_SKIP = 4  # for every id, whatever it registers, so that nothing is skipped twice
NO_OPS = 30  # a game starts with fewer idle frames than this, as many as its seed says
FIRE_STEPS = 2  # and then with FIRE, for long enough that sticky actions cannot swallow it
OPTIONS = ("game", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode")


def options(source: Source) -> dict[str, Any] | None:
    """The vector environment's options, if the source is an Atari game seen as pixels."""
    spec = source.spec()
    if not spec or spec.entry_point != "ale_py.env:AtariEnv":
        return None
    if source.arguments.get("obs_type") == "ram":
        return None
    if unknown := sorted(source.arguments.keys() - OPTIONS[1:]):
        raise InputError(
            f"Atari takes no argument {unknown[0]}. It takes {', '.join(OPTIONS[1:])}."
        )
    given = {name: spec.kwargs[name] for name in OPTIONS} | source.arguments
    if source.max_episode_steps:
        given["max_num_frames_per_episode"] = FRAME_SKIP * source.max_episode_steps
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
        try:
            self.env = AtariVectorEnv(
                num_envs=size,
                num_threads=threads,
                frameskip=FRAME_SKIP,
                stack_num=1,
                reward_clipping=False,
                noop_max=NO_OPS,
                use_fire_reset=False,  # it would come before the no-ops, and for one frame
                **options,
            )
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"Atari cannot start with {options}. Check --env-arg.") from error
        self._lives: np.ndarray = self.env.reset()[1]["lives"]  # must precede a partial reset
        self._copies: list[int] | None = None
        buttons = self.env.ale.get_action_set()
        self._fire = buttons.index(Action.FIRE) if Action.FIRE in buttons else None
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
        every_action[copies] = actions
        if self._fire is not None:
            every_action[self._ages < FIRE_STEPS] = self._fire
        self._ages += 1
        self._copies = copies
        self.env.send(every_action)

    def receive(self) -> StepResult:
        copies, self._copies = self._copies, None
        self._frames, rewards, terminated, truncated, info = self.env.recv()
        life_lost, self._lives = info["lives"] < self._lives, info["lives"].copy()
        return StepResult(
            {"image0": self._frames[copies, 0, ..., None]},
            rewards[copies].astype(float).tolist(),
            terminated[copies].tolist(),
            truncated[copies].tolist(),
            {row: {} for row in np.flatnonzero((terminated | truncated)[copies]).tolist()},
            life_lost[copies].tolist(),
        )

    def follow(self, rule: Rule | None) -> int:
        self._rule = rule.bound_to(self.env) if rule else None
        return 1

    def close(self) -> None:
        self._drain()
        self.env.close()

    def _drain(self) -> None:
        """A step that was sent must be collected before anything else."""
        if self._copies is not None:
            self.receive()


class _Start(gym.Wrapper):
    """`AtariGroup`'s start of a game, for a single one that steps a frame at a time."""

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        for _ in range(self.np_random.integers(NO_OPS)):
            observation, *_, info = self.env.step(0)
        buttons = self.env.get_wrapper_attr("get_action_meanings")()
        self._firing = (
            [buttons.index("FIRE")] * FIRE_STEPS * FRAME_SKIP if "FIRE" in buttons else []
        )
        return observation, info

    def step(self, action: Any) -> tuple:
        return self.env.step(self._firing.pop() if self._firing else action)


def make_single(source: Source, **extra: Any) -> gym.Env:
    """One game with the same preprocessing, which unlike the vector environment can render."""
    import_extra("cv2", "atari", "A single Atari game")
    limit = source.max_episode_steps and FRAME_SKIP * source.max_episode_steps  # in frames
    env = Source(source.env, source.arguments, limit).make(frameskip=1, **extra)
    return gym.wrappers.AtariPreprocessing(_Start(env), noop_max=0, frame_skip=FRAME_SKIP)
