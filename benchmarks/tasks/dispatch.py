"""One machine has a list of new jobs each episode. Pick the next, to keep late jobs cheap."""

import gymnasium as gym
import numpy as np


class Dispatch(gym.Env):
    """A row is a job's processing time, its time until due, its weight, and whether it is done."""

    def __init__(self, n_jobs: int = 30) -> None:
        self.count = n_jobs
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (n_jobs, 4))
        self.action_space = gym.spaces.Discrete(n_jobs)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.durations = self.np_random.integers(1, 21, self.count)
        self.weights = self.np_random.integers(1, 11, self.count)
        self.due = self.np_random.uniform(0.1, 0.8, self.count) * self.durations.sum()
        self.done, self.now, self.late = np.zeros(self.count, bool), 0, 0
        return self._observe(), {}

    def step(self, action):
        assert not self.done[action], "that job is done"
        self.now += self.durations[action]
        self.done[action] = True
        tardiness = max(0.0, self.now - self.due[action])
        self.late += int(tardiness > 0)
        reward = float(-self.weights[action] * tardiness)
        return self._observe(), reward, bool(self.done.all()), False, {"late_jobs": self.late}

    def action_masks(self):
        return ~self.done

    def rule(self):
        """Apparent tardiness cost, the textbook's."""
        slack = np.maximum(self.due - self.durations - self.now, 0)
        urgency = self.weights / self.durations * np.exp(-slack / (2 * self.durations.mean()))
        return int(np.argmax(np.where(self.done, -1, urgency)))

    def _observe(self):
        columns = [self.durations, self.due - self.now, self.weights, self.done]
        return np.stack(columns, 1).astype(np.float32)
