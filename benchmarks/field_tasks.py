"""The tasks of `make bench-field`, as both sides see them."""

import functools
import statistics
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym

from benchmarks.tasks import (
    bakery,
    chase,
    connect4,
    deep_sea,
    dispatch,
    furnace,
    game2048,
    gridworld,
    heating,
    inventory,
    mines,
    servers,
    snake,
    stock,
    tmaze,
    traps,
    workshop,
)
from benchmarks.tasks.solvable import Maze

EPISODES = 1000


class Attempt(NamedTuple):
    """A seed, and the environment's arguments in training, and where they differ afterwards."""

    seed: int
    train: dict[str, Any]
    validate: dict[str, Any]
    test: dict[str, Any]


class FieldTask(NamedTuple):
    make: Callable[..., gym.Env]
    about: str
    attempts: Sequence[Attempt] = tuple(Attempt(seed, {}, {}, {}) for seed in range(500, 503))
    summarise: Callable[[list[float]], float] = statistics.median
    seconds: int = 60
    memory: bool = False
    episodes: int = EPISODES


NEW_SERIES = [
    Attempt(n, {"series": n}, {"split": "val"}, {"split": "test"}) for n in range(500, 510)
]

TUNED_ON = {
    "snake": FieldTask(snake.Snake, "a board of codes"),
    "gridworld": FieldTask(gridworld.GridWorld, "a board of planes"),
    "2048": FieldTask(game2048.Game2048, "a board of amounts"),
    "connect4": FieldTask(connect4.ConnectFour, "a board with no player"),
    "dispatch": FieldTask(dispatch.Dispatch, "a list of 30 jobs"),
    "servers": FieldTask(servers.Servers, "a list as vectors, with no end"),
    "inventory": FieldTask(inventory.Inventory, "an action in 5 parts"),
    "stock": FieldTask(stock.Stock, "held-out dates", NEW_SERIES, statistics.fmean),
    "cliff": FieldTask(traps.Cliff, "a huge rare penalty"),
    "gamble": FieldTask(traps.Gamble, "a bad bet"),
    "wage": FieldTask(traps.Wage, "a large wage"),
}
LATER_DAYS = [Attempt(seed, {}, {"split": "val"}, {"split": "test"}) for seed in range(500, 503)]
HOME_MADE = TUNED_ON | {
    "chase": FieldTask(chase.Chase, "a board of characters, in a `Dict`"),
    "mines": FieldTask(mines.Mines, "an action for each cell"),
    "workshop": FieldTask(workshop.Workshop, "a list of 16 columns"),
    "heating": FieldTask(heating.Heating, "12 switches"),
    "bakery": FieldTask(bakery.Bakery, "held-out days", LATER_DAYS),
    "furnace": FieldTask(furnace.Furnace, "a wage and a rare disaster"),
}


# No default was chosen with these seeds.
FRESH = [Attempt(seed, {}, {}, {}) for seed in range(700, 703)]


def _sized(make: type[gym.Env], size: int, about: str, seconds: int, **options: Any) -> FieldTask:
    return FieldTask(functools.partial(make, size), about, FRESH, seconds=seconds, **options)


def _popgym(name: str, about: str, seconds: int) -> dict[str, FieldTask]:
    make = functools.partial(gym.make, f"popgym:popgym-{name}-v0")
    return {name: FieldTask(make, about, FRESH, seconds=seconds, memory=True)}


def _minigrid(name: str, about: str, seconds: int) -> dict[str, FieldTask]:
    make = functools.partial(gym.make, f"minigrid:MiniGrid-{name}-v0")
    return {name: FieldTask(make, about, FRESH, seconds=seconds, episodes=200)}


def _maze() -> gym.Env:
    return gym.wrappers.TimeLimit(Maze(), Maze.horizon)


MEMORY = {
    "tmaze-20": _sized(tmaze.TMaze, 20, "a cue, 20 steps back", 30, memory=True),
    "tmaze-100": _sized(tmaze.TMaze, 100, "a cue, 100 steps back", 30, memory=True),
    **_popgym("RepeatFirstEasy", "the first card", 10),
    **_popgym("RepeatPreviousEasy", "the fourth card from the end", 10),
    **_popgym("PositionOnlyCartPoleEasy", "no speeds", 10),
    **_popgym("RepeatPreviousMedium", "the 32nd card from the end", 180),
    **_popgym("CountRecallEasy", "counts of cards", 180),
    **_popgym("NoisyPositionOnlyCartPoleMedium", "no speeds, and noise", 180),
}
SEARCH = {
    "deep-sea-10": _sized(deep_sea.DeepSea, 10, "one path in a thousand pays", 10),
    "deep-sea-20": _sized(deep_sea.DeepSea, 20, "one in a million", 20),
    "deep-sea-30": _sized(deep_sea.DeepSea, 30, "one in a billion", 120),
    "maze": FieldTask(_maze, "an exit 28 steps away", FRESH),
    **_minigrid("DoorKey-8x8", "a key, a door and a goal", 60),
    **_minigrid("MultiRoom-N4-S5", "six rooms, new in each episode", 300),
}
TASKS = HOME_MADE | MEMORY | SEARCH
