"""Minesweeper, 6×6 with 5 mines. A cell shows -1 while it is closed, and then its count."""

import gymnasium as gym
import numpy as np

SIDE, MINES, CLOSED = 6, 5, -1
_ROWS, _COLUMNS = np.divmod(np.arange(SIDE * SIDE), SIDE)
TOUCHES = np.maximum(abs(_ROWS - _ROWS[:, None]), abs(_COLUMNS - _COLUMNS[:, None])) == 1


class Mines(gym.Env):
    """Each safe cell that is chosen pays 1, and a mine ends the game. One is open at the start."""

    observation_space = gym.spaces.Box(CLOSED, 8, (SIDE, SIDE), np.float32)
    action_space = gym.spaces.Discrete(SIDE * SIDE)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        order = self.np_random.permutation(SIDE * SIDE)
        self.mines = np.isin(np.arange(SIDE * SIDE), order[:MINES])
        self.counts = TOUCHES[:, self.mines].sum(axis=1)
        self.shown = np.full(SIDE * SIDE, CLOSED, np.float32)
        self.shown[order[-1]] = self.counts[order[-1]]
        return self.shown.reshape(SIDE, SIDE).copy(), {}

    def step(self, action):
        if safe := not self.mines[action]:
            self.shown[action] = self.counts[action]
        over = not safe or bool(self.action_masks().sum() == MINES)
        return self.shown.reshape(SIDE, SIDE).copy(), float(safe), over, False, {}

    def action_masks(self):
        return self.shown == CLOSED

    def rule(self):
        """Mark the sure mines, and open the cell whose neighbours make it look the safest."""
        closed = self.action_masks()
        sure = closed & TOUCHES[self.shown == TOUCHES[:, closed].sum(axis=1)].any(axis=0)
        unsure = closed & ~sure
        odds = (self.shown - TOUCHES[:, sure].sum(axis=1)) / TOUCHES[:, unsure].sum(axis=1).clip(1)
        beside = TOUCHES[~closed]
        risk = np.where(beside.any(axis=0), (beside * odds[~closed, None]).max(axis=0), 0.15)
        risk[beside[odds[~closed] == 0].any(axis=0)] = 0
        return int(np.where(unsure, risk, np.inf).argmin())
