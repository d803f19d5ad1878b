"""A rule of the user's own, which chooses actions in place of a policy."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from dqn_cli import usercode
from dqn_cli.envs.source import AnyEnv, Source
from dqn_cli.errors import USER_FAULTS, EnvError, InputError
from dqn_cli.usercode import Name

RuleLike = str | Callable[[Any, Any], Any]


def function_of(given: RuleLike) -> Callable[[Any, Any], Any]:
    if isinstance(given, str) and Name.parse(given).kind != "file":
        raise InputError(f"The baseline {given!r} names no rule. Write it as file.py:function.")
    function = usercode.load(Name.of(given)) if isinstance(given, str) else given
    try:
        inspect.signature(function).bind("observation", "env")
    except (TypeError, ValueError):
        raise InputError(
            f"The baseline {Name.of(given).label} must be a function of (observation, env) that "
            "returns an action."
        ) from None
    return function


@dataclasses.dataclass(frozen=True)
class Rule:
    """All that another process needs to follow it."""

    given: RuleLike
    source: Source

    def bound_to(self, env: AnyEnv) -> Callable[[Any], Any]:
        """From an observation of this environment to an action that it takes."""
        function, own = function_of(self.given), self.source.own_object(env)

        def choose(observation: Any) -> Any:
            try:
                action = function(observation, own)
            except USER_FAULTS as error:
                raise usercode.blame(error, "The baseline") from error
            if action is None:
                raise EnvError("The baseline returned None. Let it return an action.")
            return action

        return choose


class FollowsRule(gym.Wrapper):
    """Takes the rule's action, whichever it is sent."""

    def __init__(self, env: gym.Env, rule: Rule) -> None:
        super().__init__(env)
        self._choose = rule.bound_to(env)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self._latest: tuple = self.env.reset(**arguments)
        return self._latest

    def step(self, action: Any) -> tuple:
        action = self._choose(self._latest[0])
        try:
            self._latest = self.env.step(action)
        except USER_FAULTS as error:
            doing = f"Given the baseline's action {repr(action)[:60]}, the environment"
            raise usercode.blame(error, doing) from error
        return self._latest
