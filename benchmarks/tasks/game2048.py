"""2048. The observation has the tiles' own values, and a move pays the tiles that it merges."""

import functools

import gymnasium as gym
import numpy as np

LEFT, UP, RIGHT, DOWN = range(4)


@functools.cache
def slide(row):
    """A row after a move to the left, and what that pays."""
    tiles, merged, score = [tile for tile in row if tile], [], 0
    while tiles:
        tile = tiles.pop(0)
        if tiles and tiles[0] == tile:
            tile += tiles.pop(0)
            score += tile
        merged.append(tile)
    return tuple(merged + [0] * (4 - len(merged))), score


def move(board, action):
    sideways, forwards = action in (LEFT, RIGHT), action in (LEFT, UP)
    lines, score = [], 0
    for line in board if sideways else tuple(zip(*board, strict=True)):
        slid, paid = slide(line if forwards else line[::-1])
        lines.append(slid if forwards else slid[::-1])
        score += paid
    return tuple(lines) if sideways else tuple(zip(*lines, strict=True)), score


class Game2048(gym.Env):
    observation_space = gym.spaces.Box(0, 2**16, (4, 4), np.int32)
    action_space = gym.spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.board = ((0,) * 4,) * 4
        self._spawn()
        self._spawn()
        return np.array(self.board, np.int32), {}

    def step(self, action):
        board, score = self.moves[action]
        if board != self.board:
            self.board = board
            self._spawn()
        over = all(board == self.board for board, _ in self.moves)
        info = {"max_tile": max(map(max, self.board))}
        return np.array(self.board, np.int32), float(score), over, False, info

    def action_masks(self):
        return np.array([board != self.board for board, _ in self.moves])

    def rule(self):
        """Keep to a corner: the better of left and up, else right, else down."""
        legal = self.action_masks()
        if good := [action for action in (LEFT, UP) if legal[action]]:
            return max(good, key=lambda action: self.moves[action][1])
        return RIGHT if legal[RIGHT] else DOWN

    def _spawn(self):
        board = [list(row) for row in self.board]
        empty = [(i, j) for i in range(4) for j in range(4) if not board[i][j]]
        i, j = empty[self.np_random.integers(len(empty))]
        board[i][j] = 2 if self.np_random.random() < 0.9 else 4
        self.board = tuple(map(tuple, board))
        self.moves = [move(self.board, action) for action in range(4)]
