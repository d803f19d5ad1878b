"""Connect Four, against an opponent who wins if it can, else blocks, else plays at random."""

import gymnasium as gym
import numpy as np

ROWS, COLUMNS, LINE = 6, 7, 4
WE, THEY = 1, -1


class ConnectFour(gym.Env):
    """A win pays 1, and a loss -1."""

    observation_space = gym.spaces.Box(-1, 1, (ROWS, COLUMNS), np.int8)
    action_space = gym.spaces.Discrete(COLUMNS)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.board = [[0] * COLUMNS for _ in range(ROWS)]
        if self.np_random.random() < 0.5:
            self._play(self.rule(THEY), THEY)
        return np.array(self.board, np.int8), {}

    def step(self, action):
        result = 0
        if self._play(int(action), WE):
            result = 1
        elif self.action_masks().any() and self._play(self.rule(THEY), THEY):
            result = -1
        over = result != 0 or not self.action_masks().any()
        info = {"win": result == 1, "loss": result == -1}
        return np.array(self.board, np.int8), float(result), over, False, info

    def action_masks(self):
        return np.array([cell == 0 for cell in self.board[0]])

    def rule(self, player=WE):
        legal = np.flatnonzero(self.action_masks()).tolist()
        urgent = (c for side in (player, -player) for c in legal if self._wins(c, side))
        found = next(urgent, None)
        return legal[self.np_random.integers(len(legal))] if found is None else found

    def _free_row(self, column):
        return next(row for row in reversed(range(ROWS)) if self.board[row][column] == 0)

    def _wins(self, column, player):
        row = self._free_row(column)
        for down, right in (0, 1), (1, 0), (1, 1), (1, -1):
            length = 1
            for way in 1, -1:
                i, j = row + way * down, column + way * right
                while 0 <= i < ROWS and 0 <= j < COLUMNS and self.board[i][j] == player:
                    length, i, j = length + 1, i + way * down, j + way * right
            if length >= LINE:
                return True
        return False

    def _play(self, column, player):
        won = self._wins(column, player)
        self.board[self._free_row(column)][column] = player
        return won
