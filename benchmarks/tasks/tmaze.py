"""A corridor whose first step shows which way to turn at its end (Bakker 2001)."""

import gymnasium as gym
import numpy as np

FORWARD, LEFT, RIGHT = range(3)
STEP_COST, STEPS_A_CELL = 0.01, 5


class TMaze(gym.Env):
    """The observation is the cue, the share of the way gone, and whether this is the junction."""

    observation_space = gym.spaces.Box(-1, 1, (3,), np.float32)
    action_space = gym.spaces.Discrete(3)

    def __init__(self, length=20):
        self.length = length

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.cell, self.steps = int(self.np_random.choice([-1, 1])), 0, 0
        return self.observe(self.cue), {}

    def step(self, action):
        self.steps += 1
        if self.cell == self.length and action != FORWARD:
            return self.observe(0), 1.0 if action == self.rule() else -1.0, True, False, {}
        self.cell = min(self.cell + (action == FORWARD), self.length)
        return self.observe(0), -STEP_COST, False, self.steps >= STEPS_A_CELL * self.length, {}

    def observe(self, cue):
        return np.array([cue, self.cell / self.length, self.cell == self.length], np.float32)

    def rule(self):
        """Knows the cue, which is the optimum."""
        if self.cell < self.length:
            return FORWARD
        return LEFT if self.cue < 0 else RIGHT
