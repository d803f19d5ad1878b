"""Small tasks whose optimum dynamic programming can find."""

import itertools
from collections.abc import Callable
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy.ndimage import map_coordinates


class Solvable(gym.Env):
    """A task that knows its own Bellman backup. Its values are arrays of the shape `states`."""

    title: str
    horizon: int
    states: tuple[int, ...]
    settings: ClassVar[dict[str, Any]] = {}

    def backup(self, values: np.ndarray) -> np.ndarray:
        """Q-values, actions first, given the values of the next step."""
        raise NotImplementedError

    def start_value(self, values: np.ndarray) -> float:
        raise NotImplementedError

    def optimum(self) -> float:
        """The best expected return. Its policy knows how many steps are left; ours does not."""
        return self._backward_induction(np.max)

    def random_return(self) -> float:
        return self._backward_induction(np.mean)

    def _backward_induction(self, over_actions: Callable[..., np.ndarray]) -> float:
        values = np.zeros(self.states)
        for _ in range(self.horizon):
            values = over_actions(self.backup(values), axis=0)
        return self.start_value(values)


class Workshop(Solvable):
    """One machine serves three queues. A change of queue takes a step, and every waiting job costs.

    The observation is each queue's length and the queue served. The reward is seen through noise.
    """

    title, horizon, states = "scheduling, noisy rewards", 100, (7, 7, 7, 3)
    ARRIVAL, SERVICE = np.array([0.20, 0.15, 0.10]), np.array([0.9, 0.7, 0.5])
    COST, LONGEST_QUEUE, NOISE = np.array([1.0, 2.0, 4.0]), 6, 10.0

    def __init__(self) -> None:
        queues = spaces.Box(0, self.LONGEST_QUEUE, (3,), np.int64)
        self.observation_space = spaces.Tuple([queues, spaces.Discrete(3)])
        self.action_space = spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        self.queues, self.serving = np.full(3, 2), 0
        return (self.queues, self.serving), {}

    def step(self, action: int) -> tuple:
        random, queues = self.np_random, self.queues.copy()
        reward = random.normal(-self.COST @ queues, self.NOISE)
        if action == self.serving and queues[action] and random.random() < self.SERVICE[action]:
            queues[action] -= 1
        self.queues = np.minimum(queues + (random.random(3) < self.ARRIVAL), self.LONGEST_QUEUE)
        self.serving = action
        return (self.queues, action), reward, False, False, {}

    def backup(self, values: np.ndarray) -> np.ndarray:
        lengths = np.arange(self.LONGEST_QUEUE + 1)
        longer, shorter = np.minimum(lengths + 1, self.LONGEST_QUEUE), np.maximum(lengths - 1, 0)
        for queue, chance in enumerate(self.ARRIVAL):
            values = chance * values.take(longer, queue) + (1 - chance) * values
        q = np.empty((3, *self.states))
        for action, chance in enumerate(self.SERVICE):
            idle = values[..., action]
            q[action] = idle[..., None]
            q[action, ..., action] = chance * idle.take(shorter, action) + (1 - chance) * idle
        return q - np.tensordot(self.COST, np.indices(self.states)[:3], 1)

    def start_value(self, values: np.ndarray) -> float:
        return float(values[2, 2, 2, 0])


class Maze(Solvable):
    """The only reward is 1, at the exit. One move in ten goes a random way."""

    title, horizon, states = "sparse maze", 100, (11, 11)
    PLAN = (
        "###########",
        "#S..#.....#",
        "#.#.#.###.#",
        "#.#...#...#",
        "#.#####.###",
        "#...#...#.#",
        "###.#.###.#",
        "#...#.....#",
        "#.#######.#",
        "#.......#G#",
        "###########",
    )
    START, EXIT, SLIP = (1, 1), (9, 9), 0.1
    MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))

    def __init__(self) -> None:
        self.observation_space = spaces.Box(0, 10, (2,), np.int64)
        self.action_space = spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        self.place = self.START
        return np.array(self.place), {}

    def step(self, action: int) -> tuple:
        if self.np_random.random() < self.SLIP:
            action = int(self.np_random.integers(4))
        self.place = self._after(self.place, action)
        arrived = self.place == self.EXIT
        return np.array(self.place), float(arrived), arrived, False, {}

    def backup(self, values: np.ndarray) -> np.ndarray:
        q = np.zeros((4, *self.states))
        for action, row, column in itertools.product(range(4), range(1, 10), range(1, 10)):
            place = self._after((row, column), action)
            q[action, row, column] = 1 if place == self.EXIT else values[place]
        return (1 - self.SLIP) * q + self.SLIP * q.mean(axis=0)

    def start_value(self, values: np.ndarray) -> float:
        return float(values[self.START])

    def _after(self, place: tuple[int, int], action: int) -> tuple[int, int]:
        row, column = place[0] + self.MOVES[action][0], place[1] + self.MOVES[action][1]
        return place if self.PLAN[row][column] == "#" else (row, column)


class Hilltop(Solvable):
    """Bring a cart to rest on top of a hill, with a continuous force that costs its square.

    The optimum is that of a fine grid of states and of 21 forces, where the agent has 5.
    """

    title, horizon, states = "continuous control, `--discretize 5`", 50, (241, 241)
    settings: ClassVar[dict[str, Any]] = {"discretize": 5}
    LIMIT, STARTS, SECONDS = 3.0, (2.0, 1.0), 0.2  # starts: the most that position and speed are

    def __init__(self) -> None:
        self.observation_space = spaces.Box(-self.LIMIT, self.LIMIT, (2,), np.float64)
        self.action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 2) * self.STARTS
        return self.state, {}

    def step(self, action: np.ndarray) -> tuple:
        self.state, reward = self._move(self.state, float(action[0]))
        return self.state, reward, False, False, {}

    def backup(self, values: np.ndarray) -> np.ndarray:
        axis = np.linspace(-self.LIMIT, self.LIMIT, len(values))
        grid = np.array(np.meshgrid(axis, axis, indexing="ij"))
        outcomes = (self._move(grid, force) for force in np.linspace(-1, 1, 21))
        return np.array([reward + self._look_up(values, after) for after, reward in outcomes])

    def start_value(self, values: np.ndarray) -> float:
        midpoints = np.linspace(-0.995, 0.995, 200)
        starts = np.array(np.meshgrid(*(most * midpoints for most in self.STARTS)))
        return float(self._look_up(values, starts).mean())

    def _move(self, state: np.ndarray, force: float) -> tuple[np.ndarray, Any]:
        position, speed = state
        reward = -self.SECONDS * (position**2 + 0.1 * speed**2 + 0.5 * force**2)
        speed = speed + self.SECONDS * (force + 0.6 * np.sin(position))
        return np.clip([position + self.SECONDS * speed, speed], -self.LIMIT, self.LIMIT), reward

    def _look_up(self, values: np.ndarray, states: np.ndarray) -> np.ndarray:
        places = (states / self.LIMIT + 1) / 2 * (len(values) - 1)
        return map_coordinates(values, places, order=1, mode="nearest")
