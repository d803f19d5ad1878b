"""Small environments whose right answers are known, and a quick way to train on them."""

import os
import time
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import dqn_cli
from dqn_cli.agent.actor import Actor
from dqn_cli.engines.base import Device
from dqn_cli.storage import checkpoint

QUICK = {
    "steps": 2000,
    "n_envs": 8,
    "hidden": (32,),
    "batch_size": 32,
    "buffer_size": 5000,
    "learning_rate": 3e-3,
    "learning_starts": 200,
    "train_freq": 4,
    "gradient_steps": 1,
    "target_update_interval": 40,
    "exploration_steps": 400,
    "average_steps": 50,
    "eval_every": 0,
}
BRIEF = {"steps": 400}


def train(env, **settings):
    return dqn_cli.train(env, **QUICK | settings)


def assert_same_weights(first, second):
    a, b = (checkpoint.load(run.last_checkpoint).weights for run in (first, second))
    np.testing.assert_equal(a, b)


def in_file(name):
    return f"{Path(__file__).resolve()}:{name}"


class Rule(Actor):
    """An actor without a network: `choose` maps its frame stacks to actions."""

    def __init__(self, choose, frames):
        self.choose, self._frame_stack, self.inputs = choose, frames, {}
        self._memory, self._device = None, Device()

    def greedy(self):
        return self.choose(self.inputs)


class Quiz(gym.Env):
    """Shows one of `shown`, pays 1 for the answer that goes with it, and ends."""

    def __init__(self, observation_space, shown, action_space=None, answers=None):
        self.observation_space, self.shown = observation_space, shown
        self.action_space = action_space or spaces.Discrete(len(shown))
        self.answers = answers or range(len(shown))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.question = self.np_random.integers(len(self.shown))
        return self.shown[self.question], {}

    def step(self, action):
        if isinstance(self.action_space, spaces.Discrete):
            assert type(action) is int
        assert action in self.action_space
        right = np.array_equal(action, self.answers[self.question])
        return self.shown[self.question], float(right), True, False, {}


def assert_learns_quiz(*quiz, **settings):
    policy = dqn_cli.load(train(lambda: Quiz(*quiz), **settings).checkpoint)
    env = Quiz(*quiz)
    for observation, answer in zip(env.shown, env.answers, strict=True):
        np.testing.assert_array_equal(policy.act(observation), answer)
    return policy


class Stroll(gym.Env):
    """Lasts one of `lengths` steps, drawn from the seed. Each step pays `pay` times the action."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, lengths=(3, 7), pay=1.0, sleep=0.0):
        self.lengths, self.pay, self.sleep = lengths, pay, sleep

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.length, self.time, self.effort = self.np_random.choice(self.lengths), 0, 0
        return self.observe(), {}

    def step(self, action):
        if self.sleep:
            time.sleep(self.sleep)
        self.time, self.effort = self.time + 1, self.effort + action
        info = {"is_success": self.effort == self.time, "effort": self.effort, "pid": os.getpid()}
        return self.observe(), self.pay * action, self.time == self.length, False, info

    def observe(self):
        return np.array([self.time, self.np_random.random()], np.float32)


class Faulty(Stroll):
    """From its step number `at` on, a step's result goes through `fault`."""

    def __init__(self, fault, at=30):
        super().__init__()
        self.fault, self.steps_left = fault, at

    def step(self, action):
        self.steps_left -= 1
        result = super().step(action)
        return result if self.steps_left > 0 else self.fault(*result)


class Crashing(Stroll):
    """From its 20th step on, exits or raises if the file `broken` exists."""

    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps >= 20 and Path("broken").exists():
            if Path("broken").read_text() == "exit":
                os._exit(3)
            raise ZeroDivisionError("the gears jammed")
        return super().step(action)


class Licensed(Stroll):
    """Only one can be open at a time, on the whole machine. It connects on creation, or lazily."""

    def __init__(self, lazy=False, **arguments):
        super().__init__(**arguments)
        self.connected = False
        if not lazy:
            self.connect()

    def connect(self):
        if not self.connected:
            Path("licence").touch(exist_ok=False)
            self.connected = True

    def reset(self, **arguments):
        self.connect()
        return super().reset(**arguments)

    def close(self):
        if self.connected:
            Path("licence").unlink()


class Gate(gym.Env):
    """Two steps. Action 2 pays 10 and is legal only at the first. At the second, action 1 pays 1.

    So Q(first) = (γ, γ, 10 + γ) and Q(second) = (0, 1, never tried). An illegal action raises.
    """

    action_space = spaces.Discrete(3)
    MASKS: ClassVar = [[1, 1, 1], [1, 1, 0], [0, 0, 0]]

    def __init__(self, place="info", truncates=False):
        self.place, self.truncates = place, truncates
        self.observation_space = spaces.Box(0, 2, (1,))
        if place == "observation":
            parts = {"time": self.observation_space, "action_mask": spaces.MultiBinary(3)}
            self.observation_space = spaces.Dict(parts)
        if place == "method":
            self.action_masks = self.mask

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observe()

    def step(self, action):
        assert self.mask()[action], "illegal"
        reward = 10 * (action == 2) + (action == 1 and self.time == 1)
        self.time += 1
        observation, info = self.observe()
        over = self.time == 2
        return observation, reward, over and not self.truncates, over and self.truncates, info

    def mask(self):
        return np.array(self.MASKS[self.time], np.int8)

    def observe(self):
        now = np.array([self.time], np.float32)
        if self.place == "observation":
            return {"time": now, "action_mask": self.mask()}, {}
        return now, {"action_mask": self.mask()} if self.place == "info" else {}


class Recall(gym.Env):
    """Shows a cue, then a blank. The second action must name the cue."""

    action_space = spaces.Discrete(2)

    def __init__(self, discrete=False):
        self.observation_space = spaces.Discrete(3) if discrete else spaces.Box(0, 1, (3,))
        self.signs = range(3) if discrete else np.eye(3, dtype=np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self.signs[self.cue], {}

    def step(self, action):
        self.time += 1
        return (
            self.signs[2],
            float(self.time == 2 and action == self.cue),
            self.time == 2,
            False,
            {},
        )
