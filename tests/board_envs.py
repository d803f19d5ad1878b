"""Small games on a board, in any encoding."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

MOVES = (-1, 0), (0, 1), (1, 0), (0, -1)
PLAYER, COIN = 1, 2

ENCODINGS = {  # from a grid of codes to an observation
    "codes": lambda grid: grid.astype(np.int32),
    "float codes": lambda grid: np.array([0.25, -1, 0.5], np.float32)[grid],
    "planes first": lambda grid: np.array([grid == PLAYER, grid == COIN], np.float32),
    "planes last": lambda grid: np.dstack([grid == COIN, grid == PLAYER]),
    "characters": lambda grid: np.array([ord(c) for c in ".@$"], np.uint8)[grid],
}


class Coins(gym.Env):
    """Walk to a coin, which pays 1. With `lopsided`, a step to the left costs 0.5."""

    action_space = spaces.Discrete(4)

    def __init__(self, encoding="codes", shape=(5, 5), lopsided=False, render_mode=None):
        self.encode, self.shape, self.lopsided = ENCODINGS[encoding], shape, lopsided
        example = self.encode(np.zeros(shape, int))
        low, high = {"b": (0, 1), "u": (0, 255), "i": (0, 2), "f": (-1, 1)}[example.dtype.kind]
        self.observation_space = spaces.Box(low, high, example.shape, example.dtype)
        self.metadata, self.render_mode = {"render_modes": ["rgb_array"]}, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        cells = self.np_random.choice(np.prod(self.shape), 2, replace=False)
        (self.player, self.coin), self.time = (divmod(int(c), self.shape[1]) for c in cells), 0
        return self.show(self.player, self.coin), {}

    def step(self, action):
        ahead = np.add(self.player, MOVES[action]).clip(0, np.subtract(self.shape, 1))
        self.player, self.time = tuple(ahead.tolist()), self.time + 1
        won = self.player == self.coin
        reward = won - 0.5 * (self.lopsided and action == 3)
        return self.show(self.player, self.coin), reward, won, self.time == 12, {}

    def show(self, player, coin):
        grid = np.zeros(self.shape, int)
        grid[coin], grid[player] = COIN, PLAYER
        return self.encode(grid)

    def render(self):
        return np.zeros((16, 16, 3), np.uint8)


class Gaps(gym.Env):
    """Choose a free cell that lies between two stones of its row. One is sure to be there."""

    def __init__(self, side=5):
        self.side = side
        self.observation_space = spaces.Box(0, 1, (side, side), np.int8)
        self.action_space = spaces.Discrete(side * side)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.board = (self.np_random.random((self.side, self.side)) < 0.15).astype(np.int8)
        row, column = self.np_random.integers([self.side, self.side - 2])
        self.board[row, column : column + 3] = 1, 0, 1
        return self.board, {}

    def action_masks(self):
        return self.board.ravel() == 0

    def step(self, action):
        row, column = divmod(action, self.side)
        assert not self.board[row, column]
        between = np.pad(self.board[row], 1)[[column, column + 2]].all()
        return self.board, float(between), True, False, {}


class Doubling(gym.Env):
    """Cells hold powers of two. Say whether the first is larger than its neighbour."""

    observation_space = spaces.Box(0, 2**16, (4, 4), np.int32)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.board = (2 ** self.np_random.integers(1, 12, (4, 4))).astype(np.int32)
        return self.board, {}

    def step(self, action):
        return self.board, float(action == (self.board[0, 0] > self.board[0, 1])), True, False, {}
