"""Small tasks with a known optimum, whose rewards trip a learner up."""

import gymnasium as gym
import numpy as np


class Cue(gym.Env):
    """Each of 50 steps shows a cue of ±1 beside a noise. The matching action pays 1."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.look(), {}

    def step(self, action):
        reward, terminated = self.pay(action)
        self.time += 1
        return self.look(), reward, terminated, self.time == 50, {}

    def look(self):
        self.cue = int(self.np_random.integers(2))
        return np.array([2 * self.cue - 1, self.np_random.normal()], np.float32)

    def pay(self, action):
        return float(action == self.cue), False

    def rule(self):
        return self.cue


class Cliff(Cue):
    """A third action is never needed, and one time in 100 costs a million. The optimum is 50."""

    action_space = gym.spaces.Discrete(3)

    def pay(self, action):
        falls = action == 2 and self.np_random.random() < 0.01
        return (-1e6, True) if falls else super().pay(action)


class Gamble(Cue):
    """Action 0 pays 1. Action 1 pays 2, but one time in 10,000 costs a million."""

    def pay(self, action):
        return (-1e6 if self.np_random.random() < 1e-4 else 2.0) if action else 1.0, False

    def rule(self):
        return 0


class Wage(gym.Wrapper):
    """CartPole for 200 steps at a wage of 1,000 a step, less 1 for each fall."""

    def __init__(self) -> None:
        super().__init__(gym.make("CartPole-v1").unwrapped)

    def reset(self, **arguments):
        self.time = self.falls = 0
        return self.env.reset(**arguments)

    def step(self, action):
        observation, _, fell, _, _ = self.env.step(action)
        self.time, self.falls = self.time + 1, self.falls + fell
        if fell:
            observation, _ = self.env.reset()
        return observation, 1000.0 - fell, False, self.time == 200, {"falls": self.falls}

    def rule(self):
        """Push the way that the pole is falling."""
        _, _, angle, spin = self.unwrapped.state
        return int(angle + spin / 2 > 0)
