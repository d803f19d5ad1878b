"""A mechanic visits one of 16 machines in each hour, and a worn machine makes less."""

import gymnasium as gym
import numpy as np

MACHINES, HOURS = 16, 150


class Workshop(gym.Env):
    """Each column is a machine: its wear, how fast that grows, and what it earns when new."""

    observation_space = gym.spaces.Box(0, np.inf, (3, MACHINES), np.float64)
    action_space = gym.spaces.Discrete(MACHINES)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.wear, self.hour = self.np_random.uniform(0, 0.5, MACHINES), 0
        self.rate, self.worth = self.np_random.uniform([0.01, 1], [0.1, 10], (MACHINES, 2)).T
        return np.array([self.wear, self.rate, self.worth]), {}

    def step(self, action):
        self.wear[action], self.hour = 0, self.hour + 1
        earned = float(self.worth @ (1 - self.wear))
        self.wear = (self.wear + self.np_random.exponential(self.rate)).clip(0, 1)
        return np.array([self.wear, self.rate, self.worth]), earned, False, self.hour == HOURS, {}

    def rule(self):
        """Mend the machine that is losing the most."""
        return int((self.wear * self.worth).argmax())
