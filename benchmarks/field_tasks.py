"""The home-made tasks of `make bench-field`, as both sides see them."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym

from benchmarks.tasks import (
    bakery,
    chase,
    connect4,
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
    traps,
    workshop,
)

SECONDS, EPISODES = 60, 1000


class Attempt(NamedTuple):
    """A seed, and the environment's arguments in training, and where they differ afterwards."""

    seed: int
    train: dict[str, Any]
    validate: dict[str, Any]
    test: dict[str, Any]


class FieldTask(NamedTuple):
    make: type[gym.Env]
    about: str
    attempts: Sequence[Attempt] = tuple(Attempt(seed, {}, {}, {}) for seed in range(500, 503))
    summarise: Callable[[list[float]], float] = statistics.median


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
TASKS = TUNED_ON | {
    "chase": FieldTask(chase.Chase, "a board of characters, in a `Dict`"),
    "mines": FieldTask(mines.Mines, "an action for each cell"),
    "workshop": FieldTask(workshop.Workshop, "a list of 16 columns"),
    "heating": FieldTask(heating.Heating, "12 switches"),
    "bakery": FieldTask(bakery.Bakery, "held-out days", LATER_DAYS),
    "furnace": FieldTask(furnace.Furnace, "a wage and a rare disaster"),
}
