"""Small runs and toy environments for the tests of stopping and resuming."""

import gymnasium as gym
import numpy as np

import dqn_cli
from dqn_cli.storage import checkpoint

SMALL = {
    "hidden": (16,),
    "n_envs": 4,
    "batch_size": 8,
    "buffer_size": 300,  # the ring wraps
    "learning_starts": 100,
    "train_freq": 4,
    "gradient_steps": 1,
    "target_update_interval": 50,
    "exploration_steps": 400,
    "eval_every": 200,
}


def train(run_dir, env="CartPole-v1", **settings):
    return dqn_cli.train(env, run_dir=run_dir, **SMALL | settings)


def flags(**settings):
    """`SMALL`, for the real command."""
    values = SMALL | {"hidden": "16"} | settings
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


def weights(path):
    return checkpoint.load(path).weights


def assert_same_weights(one, other, name="last"):
    a, b = (weights(f"{run}/{name}.safetensors") for run in (one, other))
    np.testing.assert_equal(a, b)


def untimed(rows):
    return [{name: value for name, value in row.items() if "second" not in name} for row in rows]


class Killed(BaseException):
    """Nothing of ours catches this, so the folder is left as a kill would leave it."""


def kill(*arguments, **options):
    raise Killed


class Walk(gym.Env):
    """A noisy walk with a mask, which raises if an illegal action is taken."""

    observation_space = gym.spaces.Box(-100, 100, (2,))
    action_space = gym.spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.time = self.np_random.normal(), 0
        return self._show()

    def step(self, action):
        assert action != self.forbidden
        self.position += action - 1 + 0.1 * self.np_random.normal()
        self.time += 1
        observation, info = self._show()
        return observation, self.position, abs(self.position) > 4, self.time == 11, info

    def _show(self):
        self.forbidden = self.np_random.integers(3)
        mask = np.arange(3) != self.forbidden
        return np.array([self.position, self.time], np.float32), {"action_mask": mask}


def faulty(at, fault):
    """Makes `Walk`s, which call `fault` at the `at`-th step that any of them takes."""
    steps = iter(range(1, 10**9))

    class Faulty(Walk):
        def step(self, action):
            if next(steps) == at:
                fault()
            return super().step(action)

    return Faulty
