"""A grid with new walls, start and goal in each episode. The goal pays 1, and a step costs 0.01."""

from collections import deque

import gymnasium as gym
import numpy as np

MOVES = (-1, 0), (0, 1), (1, 0), (0, -1)


class GridWorld(gym.Env):
    """The observation has a plane each for the walls, the agent and the goal."""

    action_space = gym.spaces.Discrete(len(MOVES))

    def __init__(self, size=8, wall_share=0.2, max_steps=50):
        self.size, self.wall_share, self.max_steps = size, wall_share, max_steps
        self.observation_space = gym.spaces.Box(0, 1, (3, size, size), np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        while True:
            self.walls = self.np_random.random((self.size, self.size)) < self.wall_share
            free = np.argwhere(~self.walls)
            i, j = self.np_random.choice(len(free), 2, replace=False)
            self.position, self.goal = tuple(map(int, free[i])), tuple(map(int, free[j]))
            self.distances = self._distances_to_goal()
            if self.position in self.distances:
                return self._planes(), {}

    def step(self, action):
        ahead = self.position[0] + MOVES[action][0], self.position[1] + MOVES[action][1]
        if self._is_free(*ahead):
            self.position = ahead
        self.time += 1
        won = self.position == self.goal
        truncated = self.time >= self.max_steps and not won
        return self._planes(), 1.0 if won else -0.01, won, truncated, {"is_success": won}

    def rule(self):
        """The shortest path, which is the optimum."""
        row, column = self.position
        left = [self.distances.get((row + down, column + right), np.inf) for down, right in MOVES]
        return left.index(min(left))

    def _is_free(self, row, column):
        return 0 <= row < self.size and 0 <= column < self.size and not self.walls[row, column]

    def _distances_to_goal(self):
        distances, queue = {self.goal: 0}, deque([self.goal])
        while queue:
            row, column = queue.popleft()
            for down, right in MOVES:
                cell = row + down, column + right
                if cell not in distances and self._is_free(*cell):
                    distances[cell] = distances[row, column] + 1
                    queue.append(cell)
        return distances

    def _planes(self):
        planes = np.zeros((3, self.size, self.size), np.float32)
        planes[0] = self.walls
        planes[1][self.position] = planes[2][self.goal] = 1
        return planes
