"""The rules whose episodes the offline benchmark learns from."""

import random


def owners(observation, env):
    return env.rule()


def cartpole(observation, env):
    """Push the way that the pole is about to lean, and a little towards the middle."""
    return int(observation @ [0.1, 0.5, 10, 2] > 0)


def half_at_random(rule):
    def noisy(observation, env):
        if random.random() < 0.5:
            env.action_space.seed(random.getrandbits(31))
            return env.action_space.sample()
        return rule(observation, env)

    return noisy
