"""The settings: their one declaration, their defaults, and how they are read."""

from dqn_cli.settings.schema import Settings

__all__ = ["Settings"]
