"""Play greedy episodes side by side, each from a seed of its own."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from dqn_cli.envs.actions import Choice
from dqn_cli.envs.episodes import Episode
from dqn_cli.envs.group import EnvGroup
from dqn_cli.envs.observations import Observations, with_rows


class Acting(Protocol):
    """What playing needs of an `Actor`."""

    def see(self, observations: Observations, actions: Sequence[Choice] = ()) -> Any: ...
    def restart(self, observations: Observations, rows: list[int]) -> None: ...
    def keep(self, rows: list[int]) -> None: ...
    def greedy(self) -> list[Choice]: ...


def play(
    actor: Acting,
    group: EnvGroup,
    seeds: Sequence[int],
    step_cap: int,
    goes_on: Callable[[], bool] = lambda: True,
    at_once: int | None = None,
) -> list[Episode]:
    """One episode per seed, in their order, so that short episodes are not favoured.

    `actor` must be new. If `goes_on()` is false, only the episodes before the first unfinished one
    are returned.
    """
    size = at_once or group.size
    wave, played = size if group.seeds_together else len(seeds), list[Episode]()
    for start in range(0, len(seeds), wave):  # copies that share a seed can only begin together
        if len(played) == start:
            played += _play(actor, group, seeds[start : start + wave], step_cap, goes_on, size)
    return played


def _play(
    actor: Acting,
    group: EnvGroup,
    seeds: Sequence[int],
    step_cap: int,
    goes_on: Callable[[], bool],
    at_once: int,
) -> list[Episode]:
    episodes: dict[int, Episode] = {}
    playing = list(range(min(at_once, len(seeds))))  # by row: the episode's number
    copies, started = playing.copy(), len(playing)
    actor.see(group.reset(copies, seeds[:started]))
    returns, began, clock = [0.0] * started, [0] * started, 0
    while copies and goes_on():
        group.send(copies, actions := actor.greedy())
        result, clock = group.receive(), clock + 1
        returns = [*map(operator.add, returns, result.rewards)]
        actor.see(result.observations, actions)
        if not result.endings and clock - min(began) < step_cap:
            continue

        over = [
            r for r, start in enumerate(began) if r in result.endings or clock - start >= step_cap
        ]
        for row in over:
            info, terminated = result.endings.get(row), result.terminated[row]
            cut = info is None or (group.truncation_cuts and not terminated)
            length = clock - began[row]
            episodes[playing[row]] = Episode(returns[row], length, info or {}, cut, terminated)
        again, done = over[: len(seeds) - started], over[len(seeds) - started :]
        if again:
            first = group.reset(
                [copies[row] for row in again], seeds[started : started + len(again)]
            )
            actor.restart(with_rows(result.observations, again, first), again)
        for row in again:
            playing[row], returns[row], began[row] = started, 0.0, clock
            started += 1
        if done:
            actor.keep(rows := [row for row in range(len(copies)) if row not in done])
            copies, playing, began = ([x[row] for row in rows] for x in (copies, playing, began))
            returns = [returns[row] for row in rows]
    return [episodes[number] for number in range(min(playing, default=len(seeds)))]
