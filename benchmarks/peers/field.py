"""Train SB3's PPO on one field task, and print its return. Runs in the peers' environment."""

import json
import sys
import time
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.field_tasks import TASKS, Attempt, FieldTask

COPIES, PLAYED_TOGETHER = 16, 100


def make_env(task: FieldTask, **arguments: Any) -> gym.Env:
    """SB3 cannot read MiniGrid's mission, which is text, and its picture is too small for a CNN."""
    env = task.make(**arguments)
    if "mission" in getattr(env.observation_space, "spaces", {}):
        without_text = gym.wrappers.FilterObservation(env, ["direction", "image"])
        return gym.wrappers.FlattenObservation(without_text)
    if isinstance(env.observation_space, gym.spaces.MultiDiscrete):  # RecurrentPPO fails on one
        return gym.wrappers.FlattenObservation(env)
    return env


def train(task: FieldTask, attempt: Attempt) -> Any:
    """All of its time goes to learning, and only time on the processor counts."""
    copies = make_vec_env(lambda: make_env(task, **attempt.train), COPIES, attempt.seed)
    fields = getattr(copies.observation_space, "spaces", {})
    boxes = [name for name, space in fields.items() if isinstance(space, Box)]
    scales = bool(boxes) or isinstance(copies.observation_space, Box)
    env = VecNormalize(copies, norm_obs=scales, norm_obs_keys=boxes or None)
    algorithm = MaskablePPO if hasattr(task.make, "action_masks") else PPO
    policy = ("MultiInput" if fields else "Mlp") + "Lstm" * task.memory + "Policy"
    algorithm = RecurrentPPO if task.memory else algorithm
    model = algorithm(policy, env, seed=attempt.seed, device="cpu")
    end = time.process_time() + task.seconds
    return model.learn(10**9, callback=lambda *_: time.process_time() < end)


def total_return(model: Any, envs: list[Any], seeds: list[int]) -> float:
    running = {env: env.reset(seed=seed)[0] for env, seed in zip(envs, seeds, strict=False)}
    total, normalise = 0.0, model.get_vec_normalize_env().normalize_obs
    state = None  # of the LSTM, with a column for each running episode
    while running:
        seen = list(running.values())
        is_dict = isinstance(seen[0], dict)
        batch = {k: np.array([x[k] for x in seen]) for k in seen[0]} if is_dict else np.array(seen)
        masks = {}
        if isinstance(model, MaskablePPO):
            masks["action_masks"] = np.array([env.action_masks() for env in running])
        actions, state = model.predict(normalise(batch), state, deterministic=True, **masks)
        playing = list(running)
        for env, action in zip(playing, actions, strict=True):
            running[env], reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                del running[env]
        state = state and tuple(x[:, [env in running for env in playing]] for x in state)
    return total


def measure(name: str, number: str, *episode_seeds: str) -> dict[str, float]:
    task, seeds = TASKS[name], list(map(int, episode_seeds))
    attempt = task.attempts[int(number)]
    model = train(task, attempt)
    envs = [make_env(task, **attempt.train | attempt.test) for _ in range(PLAYED_TOGETHER)]
    starts = range(0, len(seeds), PLAYED_TOGETHER)
    total = sum(total_return(model, envs, seeds[start:]) for start in starts)
    return {"return": total / len(seeds), "steps": model.num_timesteps}


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
