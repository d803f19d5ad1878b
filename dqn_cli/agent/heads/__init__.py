"""What a network's outputs mean, and their TD loss: scalar, quantile or categorical."""

from dqn_cli.agent.heads.categorical import Categorical
from dqn_cli.agent.heads.quantile import Quantile
from dqn_cli.agent.heads.scalar import Experience, Head, HeadState, Huber
from dqn_cli.engines.base import Device
from dqn_cli.settings import Settings

__all__ = ["Experience", "Head", "HeadState", "make_head"]


def make_head(settings: Settings, device: Device) -> Head:
    scalar = Huber if settings.loss == "huber" else Head
    kinds = {"scalar": scalar, "quantile": Quantile, "categorical": Categorical}
    return kinds[settings.head](settings, device)
