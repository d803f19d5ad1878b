"""Train SB3's PPO on one home-made task, and print its return. Runs in the peers' environment."""

import json
import sys
import time
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.field_tasks import SECONDS, TASKS

COPIES, PLAYED_TOGETHER = 16, 100


def train(make: Any, arguments: dict[str, Any], seed: int) -> Any:
    """All of its time goes to learning, and only time on the processor counts."""
    copies = make_vec_env(make, COPIES, seed, env_kwargs=arguments)
    fields = getattr(copies.observation_space, "spaces", {})
    boxes = [name for name, space in fields.items() if isinstance(space, Box)]
    env = VecNormalize(copies, norm_obs_keys=boxes or None)
    algorithm = MaskablePPO if hasattr(make, "action_masks") else PPO
    model = algorithm("MultiInputPolicy" if fields else "MlpPolicy", env, seed=seed, device="cpu")
    end = time.process_time() + SECONDS
    return model.learn(10**9, callback=lambda *_: time.process_time() < end)


def total_return(model: Any, envs: list[Any], seeds: list[int]) -> float:
    running = {env: env.reset(seed=seed)[0] for env, seed in zip(envs, seeds, strict=False)}
    total, normalise = 0.0, model.get_vec_normalize_env().normalize_obs
    while running:
        seen = list(running.values())
        is_dict = isinstance(seen[0], dict)
        batch = {k: np.array([x[k] for x in seen]) for k in seen[0]} if is_dict else np.array(seen)
        masks = {}
        if isinstance(model, MaskablePPO):
            masks["action_masks"] = np.array([env.action_masks() for env in running])
        actions, _ = model.predict(normalise(batch), deterministic=True, **masks)
        for env, action in zip(list(running), actions, strict=True):
            running[env], reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                del running[env]
    return total


def measure(name: str, number: str, *episode_seeds: str) -> dict[str, float]:
    task, seeds = TASKS[name], list(map(int, episode_seeds))
    attempt = task.attempts[int(number)]
    model = train(task.make, attempt.train, attempt.seed)
    envs = [task.make(**attempt.train | attempt.test) for _ in range(PLAYED_TOGETHER)]
    starts = range(0, len(seeds), PLAYED_TOGETHER)
    total = sum(total_return(model, envs, seeds[start:]) for start in starts)
    return {"return": total / len(seeds), "steps": model.num_timesteps}


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
