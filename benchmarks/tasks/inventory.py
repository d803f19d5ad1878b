"""Products share a warehouse and a delivery fee. Order 0, 5, ... or 25 of each, for two days on."""

import gymnasium as gym
import numpy as np

DEMAND = np.array([4.0, 6, 8, 10, 12])
PRICES = np.array([12.0, 10, 8, 6, 5])
LOT, LOTS, ROOM_A_PRODUCT, DAYS = 5, 6, 40, 60


class Inventory(gym.Env):
    """The observation is each product's stock, and then what is on its way."""

    def __init__(self, n_products: int = 5) -> None:
        self.demand, self.prices = np.resize(DEMAND, n_products), np.resize(PRICES, n_products)
        self.observation_space = gym.spaces.Box(0, np.inf, (2 * n_products,))
        self.action_space = gym.spaces.MultiDiscrete([LOTS] * n_products)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.coming = 2 * self.demand, np.zeros(len(self.demand))
        self.day = self.sold = self.asked = 0
        return self._observe(), {}

    def step(self, action):
        order, demand = np.asarray(action) * LOT, self.np_random.poisson(self.demand)
        sold = np.minimum(demand, self.stock)
        left, room = self.stock - sold, ROOM_A_PRODUCT * len(demand)
        costs = 0.2 * left.sum() + (demand - sold).sum() + 10 * order.any()
        reward = float((sold - 0.5 * order) @ self.prices - costs)
        self.stock, self.coming = left + self.coming, order.astype(float)
        if self.stock.sum() > room:  # What does not fit is thrown away.
            self.stock = np.floor(self.stock * room / self.stock.sum())
        self.day, self.sold, self.asked = (
            self.day + 1,
            self.sold + sold.sum(),
            self.asked + demand.sum(),
        )
        info = {"fill_rate": self.sold / max(self.asked, 1)}
        return self._observe(), reward, False, self.day >= DAYS, info

    def rule(self):
        """Order up to three days' demand and a safety stock."""
        wanted = 3 * self.demand + 1.3 * np.sqrt(3 * self.demand)
        return np.round((wanted - self.stock - self.coming) / LOT).clip(0, LOTS - 1).astype(int)

    def _observe(self):
        return np.concatenate([self.stock, self.coming]).astype(np.float32)
