"""Choose how much to bake each morning, from three years of records of which most say nothing."""

import gymnasium as gym
import numpy as np

SPLITS = {"train": (0, 700), "val": (700, 1000), "test": (1000, 3000)}
SIGNS, DAYS, BATCH = 12, 30, 20
PRICE, COST = 2.5, 1.0


class Bakery(gym.Env):
    """Demand follows the weekend, the temperature and the rain. The other ten signs are noise."""

    action_space = gym.spaces.Discrete(10)
    observation_space = gym.spaces.Dict(
        signs=gym.spaces.Box(-np.inf, np.inf, (SIGNS,)), weekday=gym.spaces.Discrete(7)
    )

    def __init__(self, split="train"):
        rng, days = np.random.default_rng(0), np.arange(SPLITS["test"][1] + 1)
        self.signs, self.days = rng.normal(size=(len(days), SIGNS)).astype("f4"), SPLITS[split]
        usual = 90 + 40 * (days % 7 >= 5) + 15 * self.signs[:, 0] - 25 * self.signs[:, 1].clip(0)
        self.demand = (usual + rng.normal(0, 20, len(days))).clip(0)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.day = int(self.np_random.integers(self.days[0], self.days[1] - DAYS))
        self.end = self.day + DAYS
        return self._look(), {}

    def step(self, action):
        profit = PRICE * min(BATCH * action, self.demand[self.day]) - COST * BATCH * action
        self.day += 1
        return self._look(), float(profit), False, self.day == self.end, {}

    def rule(self):
        """Bake 80 on a weekday, and 120 at the weekend."""
        return 6 if self.day % 7 >= 5 else 4

    def _look(self):
        return {"signs": self.signs[self.day], "weekday": self.day % 7}
