"""Snake on a square board. Food pays 1, and death costs 1."""

from collections import deque
from typing import ClassVar

import gymnasium as gym
import numpy as np

EMPTY, BODY, HEAD, FOOD = range(4)
MOVES = (-1, 0), (0, 1), (1, 0), (0, -1)  # up, right, down, left
COLOURS = np.array([[20, 20, 20], [0, 160, 0], [0, 255, 0], [255, 0, 0]], np.uint8)
LONGEST_HUNGER = 200


class Snake(gym.Env):
    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 8}
    action_space = gym.spaces.Discrete(len(MOVES))

    def __init__(self, size=10, render_mode=None):
        self.size, self.render_mode = size, render_mode
        self.observation_space = gym.spaces.Box(EMPTY, FOOD, (size, size), np.int32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        middle = self.size // 2
        self.body = deque((middle, middle - i) for i in range(3))
        self.direction, self.hunger, self.score = 1, 0, 0
        self._place_food()
        return self._board(), {}

    def step(self, action):
        if (action + 2) % 4 != self.direction:  # it cannot reverse
            self.direction = int(action)
        head = self._ahead(self.direction)
        if not self._is_free(head):
            return self._board(), -1.0, True, False, {"score": self.score}
        self.body.appendleft(head)
        ate, full = head == self.food, len(self.body) == self.size**2
        self.hunger = 0 if ate else self.hunger + 1
        self.score += ate
        if not ate:
            self.body.pop()
        elif not full:
            self._place_food()
        starved = self.hunger >= LONGEST_HUNGER
        return self._board(), float(ate), ate and full, starved, {"score": self.score}

    def render(self):
        return COLOURS[self._board()].repeat(24, 0).repeat(24, 1)

    def rule(self):
        """Go towards the food, by any move that does not kill at once."""
        cells = [self._ahead(action) for action in range(4)]
        distances = {
            action: abs(row - self.food[0]) + abs(column - self.food[1])
            for action, (row, column) in enumerate(cells)
            if self._is_free((row, column))
        }
        return min(distances, key=distances.get, default=self.direction)

    def _ahead(self, direction):
        (row, column), (down, right) = self.body[0], MOVES[direction]
        return row + down, column + right

    def _is_free(self, cell):
        return 0 <= cell[0] < self.size and 0 <= cell[1] < self.size and cell not in self.body

    def _place_food(self):
        while True:
            self.food = tuple(int(x) for x in self.np_random.integers(self.size, size=2))
            if self.food not in self.body:
                return

    def _board(self):
        board = np.zeros((self.size, self.size), np.int32)
        for cell in self.body:
            board[cell] = BODY
        board[self.body[0]], board[self.food] = HEAD, FOOD
        return board
