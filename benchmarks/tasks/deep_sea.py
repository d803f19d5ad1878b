"""bsuite's deep sea (Osband et al. 2020) behind Gymnasium's interface."""

import gymnasium as gym
import numpy as np

MAPPING_SEED = 42  # bsuite's own, so that every copy is the same sea


class DeepSea(gym.Env):
    """One path in 2 ** size finds the treasure, and each step along it has a small cost."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, size=10):
        from bsuite.environments import deep_sea

        self.sea = deep_sea.DeepSea(size, mapping_seed=MAPPING_SEED)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size, size), np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.sea.reset().observation, {}

    def step(self, action):
        step = self.sea.step(action)
        return step.observation, step.reward, step.last(), False, {}
