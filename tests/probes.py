"""Tiny tasks whose Q-values are known, at γ = 0.9."""

import gymnasium as gym
import numpy as np


class OneState(gym.Env):
    """Every step ends the episode, and action i pays `rewards[i]`."""

    observation_space = gym.spaces.Box(0, 1, (1,))

    def __init__(self, terminated=True, truncated=False, rewards=(1.0,)):
        self.action_space = gym.spaces.Discrete(len(rewards))
        self.flags, self.rewards = (terminated, truncated), rewards

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), self.rewards[action], *self.flags, {}


class TwoStates(gym.Env):
    """A → B pays 0 and B → B pays 1, truncated after one step: Q(A) = 9 and Q(B) = 10."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(1)

    def __init__(self, in_place=False):
        self.state, self.in_place = np.zeros(1, np.float32), in_place

    def show(self):
        return self.state if self.in_place else self.state.copy()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[0] = self.np_random.integers(2)
        return self.show(), {}

    def step(self, action):
        reward, self.state[0] = float(self.state[0]), 1
        return self.show(), reward, False, True, {}


class MaskedPrize(gym.Env):
    """From state 1, action 0 pays 1 and action 1 pays 5, but not if one came from state 0.

    So Q(0) is 0.9, where a target that ignored the mask would give 4.5.
    """

    observation_space = gym.spaces.Discrete(2)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(2))
        return self.state, {"action_mask": [1, 1]}

    def step(self, action):
        if self.state == 0:
            self.state = 1
            return 1, 0.0, False, False, {"action_mask": [1, 0]}
        return 1, [1.0, 5.0][action], True, False, {"action_mask": [0, 0]}


class Coin(OneState):
    """Pays 10 three times in ten, and otherwise 0."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, 10.0 * (self.np_random.random() < 0.3), *rest
