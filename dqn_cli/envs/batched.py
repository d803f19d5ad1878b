"""A Gymnasium `VectorEnv` as the whole group of copies, under each of its autoreset modes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, utils

from dqn_cli.envs.actions import Choice
from dqn_cli.envs.group import (
    STEP_RESULT,
    EnvGroup,
    LocalGroup,
    Spaces,
    StepResult,
    bounded_rewards,
    checked_masks,
    close_env,
    numbers_in,
    require_dict,
)
from dqn_cli.envs.observations import MASK, Observations, row_count, rows_of, with_rows
from dqn_cli.envs.rules import Rule
from dqn_cli.envs.source import AnyEnv, attribute
from dqn_cli.errors import USER_FAULTS, BadStep, InputError, interruptible
from dqn_cli.usercode import blame


def group_of(env: AnyEnv, spaces: Spaces) -> EnvGroup:
    return VectorGroup(env, spaces) if isinstance(env, VectorEnv) else LocalGroup([env], spaces)


def mask_method(env: VectorEnv) -> Callable[[], Any] | None:
    """Its own `action_masks`, or that of the single environments inside it."""
    inner = env.unwrapped
    if isinstance(inner, SyncVectorEnv | AsyncVectorEnv) and all(
        inner.call("has_wrapper_attr", "action_masks")
    ):
        return lambda: list(inner.call("action_masks"))
    return attribute(env, "action_masks")


class VectorGroup:
    """All copies always step, and a seed resets them all. Those not asked for play on unseen."""

    seed_lasts, truncation_cuts, seeds_together = math.inf, False, True

    def __init__(self, env: VectorEnv, spaces: Spaces) -> None:
        self.size, self._env, self._spaces = env.num_envs, env, spaces
        self._declared = _declared_mode(env)
        self._resets_late = self._declared in (AutoresetMode.NEXT_STEP, None)
        self._decode = spaces.actions.batch_decoder()
        self._mask_method: Any = spaces.mask_from == "method" and mask_method(env)
        self._rule: Callable[[Any], Any] | None = None
        self._raw: Any = None  # what the copies are to act on, as the environment gave it
        self._seen: Observations = {}  # and encoded
        self._resetting: list[int] = []  # the copies whose next step is only their reset
        self._sent: tuple[list[int], list[Choice]] = [], []

    @interruptible
    def reset(self, copies: list[int], seeds: Sequence[int | None]) -> Observations:
        """With no seed, this only fetches what follows these copies' endings."""
        if seeds[0] is not None:
            self._resetting = []
            self._reset(seed=seeds[0])
        return rows_of(self._seen, copies)

    def send(self, copies: list[int], actions: list[Choice]) -> None:
        self._sent = copies, actions

    @interruptible
    def receive(self) -> StepResult:
        copies, actions = self._sent
        result = self._step(self._for_all(copies, actions))
        if len(copies) == self.size:
            return result
        return StepResult(
            rows_of(result.observations, copies),
            [result.rewards[i] for i in copies],
            [result.terminated[i] for i in copies],
            [result.truncated[i] for i in copies],
            {row: result.endings[i] for row, i in enumerate(copies) if i in result.endings},
        )

    def follow(self, rule: Rule | None) -> int:
        self._rule = rule.bound_to(self._env) if rule else None
        return 1

    def close(self) -> None:
        close_env(self._env)

    def _for_all(self, copies: list[int], actions: list[Choice]) -> Any:
        """The environment's batch of actions. The other copies take their first legal one."""
        if len(copies) == self.size and not self._rule:
            return self._decode(actions)
        layout, space = self._spaces.actions, self._env.single_action_space
        choices = layout.highest(self._seen.get("mask", np.ones((self.size, layout.outputs))))
        for copy, action in zip(copies, actions, strict=True):
            choices[copy] = action
        if not self._rule:
            return self._decode(choices)
        taken = [*map(layout.decoder(), choices)]
        seen = list(utils.iterate(self._env.observation_space, self._raw))
        for copy in copies:
            taken[copy] = self._rule(seen[copy])
        return _blamed(utils.concatenate, space, taken, utils.create_empty_array(space, self.size))

    def _step(self, actions: Any) -> StepResult:
        result = _blamed(self._env.step, actions)
        try:
            raw, given, ends, cuts, info = result
            rewards = bounded_rewards(np.asarray(given, float).reshape(self.size).tolist())
            ends = np.asarray(ends, bool).reshape(self.size)
            cuts = np.asarray(cuts, bool).reshape(self.size)
        except (TypeError, ValueError):
            raise BadStep(f"step did not return {STEP_RESULT} for {self.size} copies") from None
        terminated, truncated, idle = ends.tolist(), cuts.tolist(), self._resetting
        for copy in idle:
            if self._declared is None and (rewards[copy] or terminated[copy]):
                raise BadStep(
                    "the step after an ending was more than a reset. Say how the environment "
                    'resets, in metadata["autoreset_mode"]'
                )
            rewards[copy], terminated[copy], truncated[copy] = 0.0, False, False
        ended = []
        if True in terminated or True in truncated:
            ended = [i for i in (ends | cuts).nonzero()[0].tolist() if i not in idle]

        if self._declared is AutoresetMode.SAME_STEP:
            self._see(raw, info, [], [])
            final, infos = self._finals(info, ended, terminated)
        else:
            self._see(raw, info, ended, terminated)
            final, infos = self._seen, [_row_of(info, i) for i in ended]
            if self._resets_late:
                self._resetting = ended
            elif ended:
                self._reset(options={"reset_mask": ends | cuts})
                # Its info says nothing of the copies that go on.
                self._seen = with_rows(final, ended, rows_of(self._seen, ended))
        endings = dict(zip(ended, map(numbers_in, infos), strict=True))
        return StepResult(final, rewards, terminated, truncated, endings, idle=idle)

    def _reset(self, **arguments: Any) -> None:
        result = _blamed(functools.partial(self._env.reset, **arguments))
        if not (isinstance(result, tuple) and len(result) == 2):
            raise BadStep("reset did not return (observations, info)")
        self._see(result[0], result[1], [], [])

    def _see(self, raw: Any, info: dict, ended: list[int], terminated: list[bool]) -> None:
        seen = self._spaces.observations.encode(raw, batched=True)
        if row_count(seen) != self.size:
            raise BadStep(f"there were {row_count(seen)} observations for {self.size} copies")
        if self._spaces.mask_from:
            given = self.given_masks(raw, info)
            for copy in ended:
                given[copy] = None if terminated[copy] else given[copy]
            seen["mask"] = checked_masks(self._spaces.actions, given, ended)
        self._raw, self._seen = raw, seen

    def given_masks(self, raw: Any, info: dict) -> list[Any]:
        """Each copy's mask, in the environment's own form."""
        place = self._spaces.mask_from
        if place == "method":
            given = _blamed(self._mask_method)
        else:
            require_dict(info)
            given = (raw if place == "observation" else info).get(MASK, [None] * self.size)
        if len(rows := self._spaces.actions.masks_of_batch(given)) != self.size:
            raise BadStep(f"there were {len(rows)} action masks for {self.size} copies")
        if place == "info" and "_action_mask" in info:
            return [x if has else None for x, has in zip(rows, info["_action_mask"], strict=True)]
        return rows

    def _finals(
        self, info: dict, ended: list[int], terminated: list[bool]
    ) -> tuple[Observations, list[dict]]:
        """The last observations and infos of the copies that were reset within the step."""
        if not ended:
            return self._seen, []
        require_dict(info)
        if "final_obs" not in info:
            raise BadStep('an episode ended under SAME_STEP, but info has no "final_obs"')
        raws, last = [_entry(info["final_obs"], i) for i in ended], info.get("final_info", info)
        infos = [_row_of(last, i) if isinstance(last, dict) else last[i] for i in ended]
        final = self._spaces.observations.encode(raws)
        if place := self._spaces.mask_from:  # a method can only tell of the new episode by now
            holders = zip(ended, raws if place == "observation" else infos, strict=True)
            given = [None if terminated[i] else x.get(MASK) for i, x in holders]
            final["mask"] = checked_masks(self._spaces.actions, given, range(len(ended)))
        return with_rows(self._seen, ended, final), infos


def _declared_mode(env: VectorEnv) -> AutoresetMode | None:
    """The attribute comes first: Gymnasium's own vector classes may share one `metadata`."""
    mode = attribute(env, "autoreset_mode") or env.metadata.get("autoreset_mode")
    try:
        return mode and AutoresetMode(mode)
    except ValueError:
        raise InputError(
            f"The autoreset_mode {mode!r} is unknown. Use a gymnasium.vector.AutoresetMode."
        ) from None


def _row_of(info: dict, copy: int) -> dict:
    """One copy's entries. Beside each key, `_key` may say which copies have it."""
    require_dict(info)
    return {
        key: values[copy]
        for key, values in info.items()
        if (isinstance(values, list) or np.ndim(values))
        and len(values) > copy
        and not str(key).startswith("_")
        and (f"_{key}" not in info or info[f"_{key}"][copy])
    }


def _entry(batch: Any, copy: int) -> Any:
    """From an array of observations, or a dict of arrays."""
    if isinstance(batch, dict):
        return {key: _entry(values, copy) for key, values in batch.items()}
    return batch[copy]


def _blamed(function: Callable, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except USER_FAULTS as error:
        raise blame(error) from error
