"""CartPole for 200 steps at a wage of 1,000 a step, less 1 for each fall."""

import gymnasium as gym


class Wage(gym.Wrapper):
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
