"""When an environment's reward threshold holds, and which step limit does."""

import gymnasium as gym
import pytest

import dqn_cli
from dqn_cli.envs.task import Task
from dqn_cli.settings import Settings


class Shaped(gym.RewardWrapper):
    def reward(self, reward):
        return reward + 1


class Aimed(Shaped):
    reward_threshold = 7


def car(**arguments):
    return gym.make("MountainCar-v0", **arguments)


@pytest.mark.parametrize(
    ("env", "settings", "value", "origin"),
    [
        ("MountainCar-v0", {}, -110, "MountainCar-v0's threshold"),
        (car, {}, -110, "MountainCar-v0's threshold"),
        (car, {"env_args": {"render_mode": "rgb_array"}}, -110, "threshold"),
        ("MountainCar-v0", {"eval_max_steps": 500, "max_episode_steps": 200}, -110, "threshold"),
        ("FrozenLake-v1", {"env_args": {"is_slippery": True, "map_name": "4x4"}}, 0.7, "threshold"),
        (lambda: Aimed(car(goal_velocity=1)), {}, 7, "own reward_threshold"),
        (lambda: Shaped(car()), {}, None, "the wrapper Shaped"),
        (lambda: Shaped(car().unwrapped), {}, None, "the wrapper Shaped"),
        (lambda: car().unwrapped, {}, None, "another step limit"),
        (lambda: car(goal_velocity=1), {}, None, "another goal_velocity"),
        (lambda: car(max_episode_steps=20), {}, None, "another step limit"),
        ("FrozenLake-v1", {"env_args": {"map_name": "8x8"}}, None, "another map_name"),
        ("CartPole-v1", {"max_episode_steps": 1000}, None, "another step limit"),
        ("MountainCar-v0", {"max_episode_steps": 100}, None, "another step limit"),
        ("MountainCar-v0", {"env_args": {"max_episode_steps": 20}}, None, "another step limit"),
        ("MountainCar-v0", {"eval_max_steps": 100}, None, "cut at 100"),
        (lambda: Aimed(car()), {"eval_max_steps": 100}, None, "cut at 100"),
        (lambda: Aimed(car().unwrapped), {"eval_max_steps": 20}, None, "cut at 20"),
        (car, {"max_episode_steps": 200}, -110, "threshold"),
        ("Blackjack-v1", {}, None, "has no reward_threshold"),
    ],
)
def test_a_registered_threshold_holds_only_for_the_task_as_registered(env, settings, value, origin):
    threshold = Task(env, Settings(**settings)).threshold
    assert threshold.value == value
    assert origin in threshold.origin


def test_training_and_evaluation_go_by_the_task_that_they_play():
    short = {"max_episode_steps": 20}
    run = dqn_cli.train("MountainCar-v0", steps=1100, eval_env_args=short)
    assert (run.goal, run.solved) == (None, None)
    assert dqn_cli.evaluate(run.checkpoint, episodes=1).threshold is None
    whole = {"episodes": 1, "env_args": {"max_episode_steps": 200}}
    assert dqn_cli.evaluate(run.checkpoint, **whole).threshold == -110
    assert dqn_cli.evaluate(run.checkpoint, max_steps=50, **whole).threshold is None


def test_the_run_says_which_goal_it_has(dqn):
    said = dqn("train", "--env=FrozenLake-v1", "--env-arg=map_name=8x8", "--steps=16").stderr
    assert "No goal: FrozenLake-v1's threshold does not hold with another map_name" in said


def test_a_step_limit_replaces_the_one_of_a_factory():
    run = dqn_cli.train(lambda: Shaped(car()), max_episode_steps=300, steps=16, eval_every=0)
    played = dqn_cli.evaluate(run.checkpoint, lambda: Shaped(car()), episodes=1)
    assert (played.mean_length, played.capped) == (300, 0)


def test_a_step_limit_leaves_the_callers_own_object_as_it_was():
    dqn_cli.train(env := car(), max_episode_steps=300, steps=16, eval_every=0)
    env.reset(seed=0)
    assert [env.step(1)[3] for _ in range(200)][-2:] == [False, True]
