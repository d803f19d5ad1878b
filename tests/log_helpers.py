"""Make data sets, by playing or from arrays, and train on them briefly."""

import warnings

import minari
import numpy as np
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import dqn_cli

BRIEF = {"steps": 600, "hidden": (32,), "batch_size": 32, "learning_rate": 3e-3}


def train(data="log-v0", **settings):
    return dqn_cli.train(data=data, **BRIEF | settings)


def at_random(seed=0):
    """A rule that takes any legal action, of a Discrete if there is a mask."""
    rng = np.random.default_rng(seed)

    def rule(observation, env):
        if hasattr(env, "mask"):
            return int(rng.choice(np.flatnonzero(env.mask())))
        if hasattr(env, "forbidden"):
            return int(env.forbidden + rng.integers(1, 3)) % 3
        env.action_space.seed(int(rng.integers(2**31)))
        action = env.action_space.sample()
        return action if np.ndim(action) else int(action)

    return rule


def play(env, rule=None, episodes=60, name="log-v0"):
    return dqn_cli.evaluate(rule or at_random(), env, episodes=episodes, save_episodes=name)


def episode(length=30, **changes):
    """Observes the time, and pays the action."""
    actions = np.arange(length) % 2
    columns = {
        "observations": np.arange(length + 1, dtype="f4")[:, None],
        "actions": actions,
        "rewards": actions.astype(float),
        "terminations": np.arange(length) == length - 1,
        "truncations": np.zeros(length, bool),
    }
    return columns | changes


def write(episodes, name="log-v0", seen=None, done=None):
    with warnings.catch_warnings(action="ignore"):
        return minari.create_dataset_from_buffers(
            name,
            [EpisodeBuffer(**each) for each in episodes],
            observation_space=seen or spaces.Box(-np.inf, np.inf, (1,)),
            action_space=done or spaces.Discrete(2),
        )
