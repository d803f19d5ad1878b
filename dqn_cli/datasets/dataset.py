"""Read a data set as a network is to see it, and refuse what cannot be learnt from."""

import itertools
import logging
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from msgspec.structs import replace

from dqn_cli.datasets import store
from dqn_cli.datasets.steps import Steps
from dqn_cli.envs import reading
from dqn_cli.envs.actions import ActionLayout
from dqn_cli.envs.group import Spaces, bounded_rewards, checked_masks
from dqn_cli.envs.observations import MASK, Leaf, ObservationLayout, row_count, rows_of
from dqn_cli.envs.probe import check_form, find_mask
from dqn_cli.envs.random_play import STEPS, Played
from dqn_cli.errors import BadStep, InputError
from dqn_cli.settings import Settings

log = logging.getLogger(__name__)


class DataSet:
    def __init__(self, name: str) -> None:
        self.name, self._storage = name, store.open_storage(name)
        self._declared = self._storage.observation_space, self._storage.action_space
        with store.refusing_damage(name):
            self.episode_count = int(self._storage.total_episodes)
            self.step_count = int(self._storage.total_steps)
        if min(self.episode_count, self.step_count) < 1:
            raise InputError(f"The data set {name} holds no step.")
        self.slots = self.step_count + self.episode_count  # that it would fill in a replay
        self._has_masks = bool(_mask_place(next(self._raw([0]))))

    def spaces(self, settings: Settings, like: Spaces | None) -> Spaces:
        """Its first steps show what random play would show of an environment."""
        spaces, first = reading.as_declared(*self._declared, settings), next(self._raw([0]))
        spaces = replace(spaces, mask_from=_mask_place(first))
        if spaces.mask_from and spaces.actions.masks_combinations(_masks(first, spaces)[0]):
            spaces = replace(spaces, actions=spaces.actions.shown)
        return reading.with_structure(self._declared[0], self.play, spaces, settings, like)

    def refuse_misfit(self, spaces: Spaces, settings: Settings) -> None:
        """Unless it fits an environment with these spaces. Bounds and number types may differ."""
        seen, done = self._declared
        what = ""
        if ActionLayout.of(done, settings.discretize, "auto").choices != spaces.actions.choices:
            what = f"actions are {done}"
        if ObservationLayout.of(seen).outline != spaces.observations.outline:
            what = f"observations are {seen}"
        if what:
            raise InputError(
                f"The data set {self.name} does not fit this environment: its {what[:200]}. "
                "Check --data, --env and --env-arg."
            )
        if spaces.mask_from and not self._has_masks:
            log.warning(f"{self.name} has no masks, so in its steps every action counts as legal.")

    def play(self, spaces: Spaces) -> Iterator[Played]:
        moments = (
            Played(
                rows_of(steps.observations, [row]),
                np.where(steps.is_step[row], np.ravel(steps.actions[row]), -1).tolist(),
                bool(steps.terminated[row]),
            )
            for steps in self.episodes(spaces, range(self.episode_count))
            for row in range(len(steps))
        )
        return itertools.islice(moments, STEPS)

    def episodes(self, spaces: Spaces, numbers: Iterable[int]) -> Iterator[Steps]:
        for episode in self._raw(numbers):
            try:
                if bool(_mask_place(episode)) != self._has_masks:
                    raise BadStep("masks come or go: all or none of the episodes need them")
                yield _encoded(episode, spaces)
            except (BadStep, InputError) as error:
                place = f"In episode {episode['id']:,} of {self.name},"
                raise InputError(f"{place} {_as_clause(error)}. Mend the data set.") from None

    def _raw(self, numbers: Iterable[int]) -> Iterator[dict[str, Any]]:
        with store.refusing_damage(self.name):
            for episode in self._storage.get_episodes(numbers):
                yield episode | {"infos": episode.get("infos") or {}}


def _as_clause(error: Exception) -> str:
    return str(error)[0].lower() + str(error)[1:].rstrip(".")


def _mask_place(episode: dict[str, Any]) -> Any:
    return find_mask(episode["observations"], episode["infos"], False)


def _masks(episode: dict[str, Any], spaces: Spaces) -> list[Any]:
    holder = episode["observations" if _mask_place(episode) == "observation" else "infos"]
    return spaces.actions.masks_of_batch(holder[MASK])


def _encoded(episode: dict[str, Any], spaces: Spaces) -> Steps:
    check_form(spaces.observations, episode["observations"], Leaf.of_batch)
    seen = spaces.observations.encode(episode["observations"], batched=True)
    actions, count = spaces.actions.encode(episode["actions"]), row_count(seen) - 1
    rewards, terminated, truncated = (
        _numbers(episode, name, count) for name in ("rewards", "terminations", "truncations")
    )
    if len(actions) != count:
        raise BadStep(f"{count + 1:,} observations need {count:,} actions, not {len(actions):,}")
    bounded_rewards([abs(rewards).max(initial=0)])
    if len(early := np.flatnonzero(np.logical_or(terminated, truncated)[:-1])):
        raise BadStep(f"step {early[0]:,} ends the episode, yet more steps follow")
    if spaces.mask_from:
        given = _masks(episode, spaces) if _mask_place(episode) else [None] * (count + 1)
        if len(given) != count + 1:
            raise BadStep(f"{count + 1:,} observations need as many masks, not {len(given):,}")
        seen["mask"] = checked_masks(spaces.actions, given, ended=[count])
        allowed = np.take_along_axis(seen["mask"][:-1], actions.reshape(count, -1), axis=1)
        if not allowed.all():
            raise BadStep(f"the mask forbids the action of step {allowed.all(1).argmin():,}")
    columns = actions, rewards.astype("f4"), terminated != 0, np.ones(count, bool)
    return Steps(seen, *(np.insert(column, 0, 0, axis=0) for column in columns))


def _numbers(episode: dict[str, Any], name: str, count: int) -> np.ndarray:
    try:
        values = np.asarray(episode[name], float).ravel()
    except (TypeError, ValueError):
        raise BadStep(f"the {name} are not numbers") from None
    if len(values) != count:
        raise BadStep(f"{count + 1:,} observations need {count:,} {name}, not {len(values):,}")
    if np.isnan(values).any():
        raise BadStep(f"{name}[{np.isnan(values).argmax()}] is NaN")
    return values
