"""Play greedy episodes side by side, each from a seed of its own."""

import operator
from collections.abc import Callable, Sequence

from dqn_cli.agent.actor import Actor
from dqn_cli.envs.episodes import Episode
from dqn_cli.envs.group import EnvGroup
from dqn_cli.envs.observations import with_rows


def play(
    actor: Actor,
    group: EnvGroup,
    seeds: Sequence[int],
    step_cap: int,
    goes_on: Callable[[], bool] = lambda: True,
) -> list[Episode]:
    """One episode per seed, in their order, so that short episodes are not favoured.

    `actor` must be new. If `goes_on()` is false, only the episodes before the first unfinished one
    are returned.
    """
    episodes: dict[int, Episode] = {}
    playing = list(range(min(group.size, len(seeds))))  # by row: the episode's number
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
            info = result.endings.get(row)
            cut = info is None or (group.truncation_cuts and not result.terminated[row])
            episodes[playing[row]] = Episode(returns[row], clock - began[row], info or {}, cut)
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
