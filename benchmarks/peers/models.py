"""Build a peer's model, with the RL Zoo's tuning or for a workload."""

from importlib.metadata import distribution
from typing import Any

import gymnasium as gym
import yaml
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from benchmarks.workloads import EPSILON, Workload

# Imports inside functions keep a peer from being charged for a library that it does not use.


def algorithm(side: str, quantiles: int = 0) -> Any:
    if side == "sbx":
        import sbx

        return sbx.DQN
    if quantiles:
        from sb3_contrib import QRDQN

        return QRDQN
    return DQN


def tuned(side: str, task: str, seed: int) -> tuple[BaseAlgorithm, int]:
    """Return the model as the Zoo tunes it for the task, and the Zoo's budget of steps."""
    name = "ppo" if side == "ppo" else "dqn"
    file = distribution("rl_zoo3").locate_file(f"rl_zoo3/hyperparams/{name}.yml")
    settings = yaml.safe_load(file.read_text())[task]
    budget = int(settings.pop("n_timesteps"))
    if side == "ppo":
        return _tuned_ppo(task, seed, settings), budget
    # The Zoo stores this one as Python source, and evaluates it too.
    settings["policy_kwargs"] = eval(settings["policy_kwargs"], {"__builtins__": {"dict": dict}})
    return algorithm(side)(env=gym.make(task), seed=seed, device="cpu", **settings), budget


def _tuned_ppo(task: str, seed: int, settings: dict[str, Any]) -> PPO:
    env = make_vec_env(task, settings.pop("n_envs"), seed)
    if settings.pop("normalize", False):
        env = VecNormalize(env, gamma=settings.get("gamma", 0.99))
    for name, value in settings.items():
        if str(value).startswith("lin_"):  # The Zoo's notation for a linear fall to 0.
            settings[name] = LinearSchedule(float(value.removeprefix("lin_")), 0, 1)
    return PPO(env=env, seed=seed, device="cpu", **settings)


def for_workload(side: str, workload: Workload, device: str) -> OffPolicyAlgorithm:
    policy = "CnnPolicy" if workload.pixels else "MlpPolicy"
    policy_kwargs: dict[str, Any] = {} if workload.pixels else {"net_arch": list(workload.hidden)}
    if workload.quantiles:
        policy_kwargs["n_quantiles"] = workload.quantiles
    if side == "sbx" and not workload.pixels:
        from benchmarks.peers.sbx_network import use_layers

        use_layers(workload.hidden)
    return algorithm(side, workload.quantiles)(
        policy,
        atari(workload.env) if workload.pixels else gym.make(workload.env),
        policy_kwargs=policy_kwargs,
        batch_size=workload.batch_size,
        gradient_steps=workload.gradient_steps,
        train_freq=workload.train_freq,
        target_update_interval=workload.target_update_interval,
        learning_rate=workload.learning_rate,
        learning_starts=workload.learning_starts,
        buffer_size=workload.buffer_size,
        exploration_initial_eps=EPSILON,
        exploration_final_eps=EPSILON,
        seed=0,
        device=device,
    )


def atari(env_id: str) -> Any:
    import ale_py

    gym.register_envs(ale_py)
    # SB3's wrapper skips four frames itself.
    return VecFrameStack(make_atari_env(env_id, seed=0, env_kwargs={"frameskip": 1}), 4)
