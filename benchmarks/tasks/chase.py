"""Pick up coins in a room with pillars, while a guard gives chase. The map is drawn in text."""

import gymnasium as gym
import numpy as np

ROWS, COLUMNS, COINS, PILLARS, STEPS = 9, 12, 4, 10, 100
MOVES = (0, 0), (0, -1), (0, 1), (-1, 0), (1, 0)
GUARD_SPEED = 0.5


def distance(a, b):
    return abs(a[0] - b[0]) + abs(a[1] - b[1])


class Chase(gym.Env):
    """A coin pays 1 and comes back elsewhere. Being caught ends the episode."""

    action_space = gym.spaces.Discrete(len(MOVES))
    observation_space = gym.spaces.Dict(
        map=gym.spaces.Box(0, 127, (ROWS, COLUMNS), np.uint8),
        steps_left=gym.spaces.Box(0, STEPS, (1,)),
    )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        cells = [divmod(int(n), COLUMNS) for n in self.np_random.permutation(ROWS * COLUMNS)]
        self.thief, self.guard, self.coins = cells[0], cells[1], cells[2 : 2 + COINS]
        self.free, self.left = cells[:-PILLARS], STEPS
        self.floor = np.full((ROWS, COLUMNS), ord("#"), np.uint8)
        self.floor[tuple(zip(*self.free, strict=True))] = ord(".")
        return self._look(), {}

    def step(self, action):
        self.thief, self.left = self._after(self.thief, MOVES[action]), self.left - 1
        if self.thief != self.guard and self.np_random.random() < GUARD_SPEED:
            places = [self._after(self.guard, move) for move in MOVES]
            self.guard = min(places, key=lambda place: distance(place, self.thief))
        if found := self.thief in self.coins:
            self.coins.remove(self.thief)
            self.coins.append(self.free[self.np_random.integers(len(self.free))])
        return self._look(), float(found), self.thief == self.guard or not self.left, False, {}

    def rule(self):
        """Go for the nearest coin, by a move that stays out of the guard's reach."""
        places = [self._after(self.thief, move) for move in MOVES]
        costs = [
            (distance(place, self.guard) < 2, min(distance(place, coin) for coin in self.coins))
            for place in places
        ]
        return costs.index(min(costs))

    def _after(self, place, move):
        row, column = place[0] + move[0], place[1] + move[1]
        inside = 0 <= row < ROWS and 0 <= column < COLUMNS
        return (row, column) if inside and self.floor[row, column] == ord(".") else place

    def _look(self):
        drawn = self.floor.copy()
        for coin in self.coins:
            drawn[coin] = ord("$")
        drawn[self.guard], drawn[self.thief] = ord("G"), ord("@")
        return {"map": drawn, "steps_left": np.array([self.left], np.float32)}
