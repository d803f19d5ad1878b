"""Send each request to one of 12 servers of unequal speed, to keep the waiting short."""

import gymnasium as gym
import numpy as np

SERVERS, LOAD, REQUESTS = 12, 0.85, 200


class Servers(gym.Env):
    """The list comes as two vectors, and the work goes on after an episode is cut."""

    action_space = gym.spaces.Discrete(SERVERS)
    observation_space = gym.spaces.Dict(
        backlog=gym.spaces.Box(0, np.inf, (SERVERS,)),
        speed=gym.spaces.Box(0, np.inf, (SERVERS,)),
        size=gym.spaces.Box(0, np.inf, (1,)),
    )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.speed, self.backlog = self.np_random.uniform(0.3, 2, SERVERS), np.zeros(SERVERS)
        self.count = 0
        return self._next_request(), {}

    def step(self, action):
        self.backlog[action] += self.size
        wait, self.count = self.backlog[action] / self.speed[action], self.count + 1
        pause = self.np_random.exponential(1 / (LOAD * self.speed.sum()))
        self.backlog = (self.backlog - pause * self.speed).clip(0)
        return self._next_request(), -float(wait), False, self.count == REQUESTS, {}

    def rule(self):
        """Choose the server that would finish this request first."""
        return int(((self.backlog + self.size) / self.speed).argmin())

    def _next_request(self):
        self.size = self.np_random.exponential()
        seen = {"backlog": self.backlog, "speed": self.speed, "size": [self.size]}
        return {name: np.array(values, np.float32) for name, values in seen.items()}
