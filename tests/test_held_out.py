"""The held-out tasks' dynamic programming describes the environments that the agent meets."""

import sys
from pathlib import Path

import numpy as np
import pytest

sys.path.append(str(Path(__file__).parents[1]))
from benchmarks.tasks.solvable import Hilltop, Maze, Workshop


@pytest.mark.parametrize(
    ("task", "horizon", "start"),
    [(Workshop, 20, None), (Maze, 8, (7, 8)), (Hilltop, 10, None)],
)
def test_a_random_policy_earns_what_the_backups_say(task, horizon, start):
    env = task()
    env.horizon, env.START, env.NOISE = horizon, start, 0.0
    if task is Hilltop:
        env.states = (61, 61)
    env.action_space.seed(0)
    returns = np.zeros(400)
    for episode in range(len(returns)):
        env.reset(seed=episode)
        for _ in range(horizon):
            _, reward, terminated, _, _ = env.step(env.action_space.sample())
            returns[episode] += reward
            if terminated:
                break
    error = returns.std() / len(returns) ** 0.5
    assert env.random_return() == pytest.approx(returns.mean(), abs=3 * error)
    assert env.optimum() > returns.mean() + 3 * error


def test_without_slips_the_maze_takes_its_shortest_path():
    maze = Maze()
    maze.SLIP, maze.horizon = 0.0, 28
    assert maze.optimum() == 1
    maze.horizon = 27
    assert maze.optimum() == 0
