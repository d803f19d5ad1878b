"""What is measured. Both virtual environments import this: standard library only."""

from dataclasses import dataclass

TASKS = ("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "LunarLander-v3")
EPISODES = 100  # Gymnasium's thresholds are means over this many episodes.
EPSILON = 0.05  # Fixed for equal work, because a random action skips the network.
STEADY_SECONDS = 8.0


@dataclass(frozen=True)
class Workload:
    """One environment, network and update ratio that every side runs alike."""

    env: str
    hidden: tuple[int, ...]  # Empty for the Nature CNN.
    batch_size: int
    gradient_steps: int
    train_freq: int
    target_update_interval: int = 1_000
    learning_rate: float = 1e-3
    learning_starts: int = 1_000
    buffer_size: int = 100_000
    quantiles: int = 0  # Zero for plain DQN.

    @property
    def pixels(self) -> bool:
        return not self.hidden


WORKLOADS = {
    "small": Workload("CartPole-v1", (64, 64), 32, 1, 4),
    "cleanrl": Workload("CartPole-v1", (120, 84), 128, 1, 10, 500, 2.5e-4),
    "zoo-cartpole": Workload("CartPole-v1", (256, 256), 64, 128, 256, 10, 2.3e-3),
    "zoo-lunar": Workload("LunarLander-v3", (256, 256), 128, 4, 4, 250, 6.3e-4),
    # Nothing is tuned for these two shapes: they show whether the speed is general.
    "deep": Workload("CartPole-v1", (96, 96, 96, 96), 48, 1, 2),
    "wide": Workload("CartPole-v1", (512, 512), 256, 1, 8),
    "qr": Workload("CartPole-v1", (64, 64), 32, 1, 4, quantiles=32),
    "qr-200": Workload("CartPole-v1", (64, 64), 32, 1, 4, quantiles=200),
    "pong": Workload("ALE/Pong-v5", (), 32, 1, 4, learning_rate=1e-4, buffer_size=20_000),
}
