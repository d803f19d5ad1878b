"""Run a furnace. A hotter one earns a little more, and above 900 degrees it may blow up."""

import gymnasium as gym
import numpy as np

STEPS, CONTRACT, DANGER = 100, 500, 900


class Furnace(gym.Env):
    """The contract pays 500 a step whatever happens, and a blast costs ten thousand million."""

    observation_space = gym.spaces.Box(0, 1200, (1,))
    action_space = gym.spaces.Discrete(3)  # cool, hold, heat

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.heat, self.time = self.np_random.uniform(600, 850), 0
        return np.array([self.heat], np.float32), {}

    def step(self, action):
        blast = self.heat > DANGER and self.np_random.random() < 0.005
        self.heat = min(max(self.heat + 20 * (action - 1) + self.np_random.uniform(-5, 5), 0), 1200)
        self.time += 1
        reward = CONTRACT + self.heat / 100 - 1e10 * blast
        return np.array([self.heat], np.float32), reward, False, self.time == STEPS, {}

    def rule(self):
        """Hold it near 850 degrees."""
        return 1 + int(self.heat < 840) - int(self.heat > 860)
