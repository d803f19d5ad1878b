"""A task of any size that costs almost nothing to step, for timing."""

import gymnasium as gym
import numpy as np


class Match(gym.Env):
    """One of the first four numbers is lit. A quarter of the actions match it, and pay 1."""

    def __init__(self, numbers=4, actions=4, length=50):
        self.observation_space = gym.spaces.Box(0, 2, (numbers,))
        self.action_space = gym.spaces.Discrete(actions)
        self.length, self.noise = length, np.random.default_rng(0).random(2 * numbers + 999, "f4")

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._show(), {}

    def step(self, action):
        reward, self.time = float(action % 4 == self.lit), self.time + 1
        return self._show(), reward, False, self.time == self.length, {}

    def _show(self):
        size = self.observation_space.shape[0]
        start, self.lit = divmod(int(self.np_random.random() * 4 * (size + 999)), 4)
        seen = self.noise[start : start + size].copy()
        seen[self.lit] += 1
        return seen
