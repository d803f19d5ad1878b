"""A shop orders pallets of one product each morning, to meet a demand that it cannot foresee."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

PALLET, MOST_PALLETS, CAPACITY = 10, 5, 80
PRICE, UNIT_COST, DELIVERY_FEE, STORAGE_COST = 5.0, 3.0, 20.0, 0.2
WEEKLY_PATTERN = (0.6, 0.6, 0.8, 1.0, 1.5, 2.0, 0.5)  # of demand, from Monday
SATURDAY = 5
DAYS = 28


class Shop(gym.Env):
    """An action is a number of pallets, which arrive the next morning. The reward is the profit."""

    def __init__(self, demand: float = 10.0) -> None:
        self.demand = demand
        self.action_space = spaces.Discrete(MOST_PALLETS + 1)
        self.observation_space = spaces.Dict(
            {"stock": spaces.Box(0, CAPACITY, (1,)), "weekday": spaces.Discrete(7)}
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)  # all chance comes from self.np_random, so a resume is exact
        self.day, self.stock, self.asked, self.sold = 0, 20, 0, 0
        return self._observe(), {}

    def action_masks(self) -> np.ndarray:
        """An order must fit in the store, and the supplier takes none at the weekend."""
        room = CAPACITY - self.stock if self.day % 7 < SATURDAY else 0
        return PALLET * np.arange(MOST_PALLETS + 1) <= room

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        asked = int(self.np_random.poisson(self.demand * WEEKLY_PATTERN[self.day % 7]))
        sold, ordered = min(asked, self.stock), PALLET * action
        costs = UNIT_COST * ordered + DELIVERY_FEE * (action > 0)
        profit = PRICE * sold - costs - STORAGE_COST * (self.stock - sold)
        self.day, self.stock = self.day + 1, self.stock - sold + ordered
        self.asked, self.sold = self.asked + asked, self.sold + sold
        info = {"fill_rate": self.sold / max(self.asked, 1)}
        # The shop goes on after our four weeks, so the episode is truncated, not terminated.
        return self._observe(), profit, False, self.day == DAYS, info

    def _observe(self) -> dict:
        return {"stock": np.array([self.stock], np.float32), "weekday": self.day % 7}


def top_up(observation: dict, env: Shop) -> int:
    """The owner's rule: when the stock is below three days' demand, order as much as fits."""
    is_low = observation["stock"][0] < 3 * env.demand
    return int(env.action_masks().nonzero()[0][-1]) if is_low else 0
