"""Switch the heaters of 12 rooms in a row, to keep them at 21 degrees through a day."""

import gymnasium as gym
import numpy as np

ROOMS, STEPS, COMFORT = 12, 96, 21
POWER = np.linspace(1.5, 3, ROOMS)


class Heating(gym.Env):
    """It shows the rooms' temperatures and the one outside. Warmth leaks out, and next door."""

    observation_space = gym.spaces.Box(-50, 80, (ROOMS + 1,))
    action_space = gym.spaces.MultiBinary(ROOMS)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.rooms, self.outside = (
            self.np_random.uniform(16, 24, ROOMS),
            self.np_random.normal(5, 4),
        )
        self.time = 0
        return self._look(), {}

    def step(self, action):
        beside = np.concatenate([self.rooms[:1], self.rooms, self.rooms[-1:]])
        leaks = 0.05 * (self.outside - self.rooms) + 0.1 * np.diff(beside, 2)
        self.rooms = self.rooms + leaks + POWER * action + self.np_random.normal(0, 0.1, ROOMS)
        self.outside, self.time = self.outside + self.np_random.normal(0, 0.3), self.time + 1
        cost = abs(self.rooms - COMFORT).mean() + 0.2 * (POWER * action).mean()
        return self._look(), -float(cost), False, self.time == STEPS, {}

    def rule(self):
        """A thermostat in each room."""
        return (self.rooms < COMFORT - 0.5).astype(np.int8)

    def _look(self):
        return np.append(self.rooms, self.outside).astype(np.float32)
