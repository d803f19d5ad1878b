"""Trade one stock for 120 days, out of ten years of made-up returns with a weak momentum."""

import gymnasium as gym
import numpy as np

SPLITS = {"train": (20, 1500), "val": (1500, 2000), "test": (2000, 2500)}
WINDOW, DAYS = 20, 120
SHORT, FLAT, LONG = range(3)


def daily_returns(series):
    rng = np.random.default_rng(series)
    drift, returns = 0.0, []
    for _ in range(2502):
        drift = 0.97 * drift + rng.normal(0, 0.06)
        returns.append(drift + rng.normal(0, 1.0))
    return np.array(returns)


class Stock(gym.Env):
    """It shows the last 20 returns and the position, and pays the profit in percent, less costs."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (WINDOW + 1,), np.float32)
    action_space = gym.spaces.Discrete(3)

    def __init__(self, split="train", cost=0.05, series=7):
        self.returns, self.days, self.cost = daily_returns(series), SPLITS[split], cost

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.day = int(self.np_random.integers(self.days[0], self.days[1] - DAYS))
        self.end, self.position, self.trades = self.day + DAYS, 0, 0
        return self._look(), {}

    def step(self, action):
        position = int(action) - FLAT
        reward = position * self.returns[self.day] - self.cost * abs(position - self.position)
        self.trades += position != self.position
        self.position, self.day = position, self.day + 1
        return self._look(), float(reward), False, self.day >= self.end, {"trades": self.trades}

    def rule(self):
        """Follow the momentum of the last 20 days."""
        return LONG if self._look()[:WINDOW].sum() > 0 else SHORT

    def _look(self):
        return np.append(self.returns[self.day - WINDOW : self.day], self.position).astype("f4")
