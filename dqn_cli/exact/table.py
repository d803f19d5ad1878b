"""Read the transition table that an environment publishes, and check it against the environment."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from scipy import sparse

from dqn_cli.envs.group import Spaces
from dqn_cli.errors import InputError
from dqn_cli.exact.bellman import Mdp
from dqn_cli.usercode import blame

FORM = "P[state][action] = [(probability, next state, reward, terminated), ...]"
MAX_STATES = 1_000_000
RESETS, CHECKED_STEPS = 200, 1000


class Outcome(NamedTuple):
    probability: float
    state: int
    reward: float
    terminated: bool


class Table:
    """`states` and `actions` are the environment's own values. All else counts them from 0."""

    def __init__(self, env: gym.Env, spaces: Spaces) -> None:
        observations, actions = env.observation_space, env.action_space
        if not (
            env.has_wrapper_attr("P")
            and isinstance(observations, gym.spaces.Discrete)
            and isinstance(actions, gym.spaces.Discrete)
        ):
            raise InputError(
                f"dqn exact needs Discrete observations and actions, and a table {FORM}, as "
                "FrozenLake, Taxi and CliffWalking have. For other environments, use dqn eval."
            )
        if getattr(env.unwrapped, "fickle_passenger", False):  # too rare for random play to show
            raise InputError("Taxi's table leaves out the fickle passenger. Use dqn eval.")
        if observations.n > MAX_STATES:
            raise InputError(f"{observations} has too many states. The limit is {MAX_STATES:,}.")
        self._env, self._spaces = env, spaces
        self.states, self.actions = (
            range(int(space.start), int(space.start + space.n)) for space in (observations, actions)
        )
        self.outcomes = self._read_outcomes()
        self._legal = np.zeros((len(self.states), len(self.actions)), bool)
        for pair in self.outcomes:
            self._legal[pair] = True
        self._start = self._read_start()
        stuck = ~self._legal.any(axis=1)
        self._legal[stuck, 0] = True  # ends the episode, so that every state has a value
        if (stuck := stuck & self.mdp().reachable()).any():
            state = self.states[stuck.argmax()]
            raise InputError(f"State {state} can be reached, but P[{state}] has no legal action.")
        self._check_by_playing()

    def mdp(self, clip_rewards: bool = False) -> Mdp:
        rewards = np.zeros(self._legal.shape)
        moves = sparse.dok_array((rewards.size, len(self.states)))
        for (state, action), outcomes in self.outcomes.items():
            for probability, target, reward, terminated in outcomes:
                paid = max(-1, min(reward, 1)) if clip_rewards else reward
                rewards[state, action] += probability * paid
                if not terminated:
                    moves[state * len(self.actions) + action, target] += probability
        return Mdp(moves.tocsr(), rewards, self._legal, self._start)

    def _read_outcomes(self) -> dict[tuple[int, int], list[Outcome]]:
        """Those of the legal actions: the ones that are in the table, and not masked."""
        table, outcomes = self._env.get_wrapper_attr("P"), {}
        for s, state in enumerate(self.states):
            for a in np.flatnonzero(self._mask(state)).tolist():
                place = f"P[{state}][{self.actions[a]}]"
                try:
                    rows = _entry(_entry(table, state, s), self.actions[a], a)
                    found = [
                        Outcome(float(p), self.states.index(int(target)), float(r), bool(end))
                        for p, target, r, end in rows
                        if p != 0
                    ]
                except (TypeError, ValueError, LookupError) as error:
                    raise InputError(f"Cannot read {place} ({error}). Write {FORM}.") from None
                if not found:
                    continue
                if not all(math.isfinite(outcome.reward) for outcome in found):
                    raise InputError(f"A reward in {place} is NaN or infinite.")
                shares = _distribution([outcome.probability for outcome in found], place)
                outcomes[s, a] = [Outcome(p, *o[1:]) for p, o in zip(shares, found, strict=True)]
        return outcomes

    def _mask(self, state: int) -> np.ndarray:
        known = self._spaces.mask_from and self._env.has_wrapper_attr("action_mask")
        method = self._env.get_wrapper_attr("action_mask") if known else None
        return self._spaces.actions.legal(_run(method, state) if callable(method) else None)

    def _read_start(self) -> np.ndarray:
        name = "initial_state_distrib"
        if self._env.has_wrapper_attr(name):
            start = self._env.get_wrapper_attr(name)
            if np.shape(start) != (len(self.states),):
                raise InputError(f"{name} must be a list with one probability for each state.")
            return np.array(_distribution(list(start), name))
        firsts = {self._number(_run(self._env.reset, seed=seed)[0]) for seed in range(RESETS)}
        if len(firsts) > 1:
            raise InputError(
                f"Episodes start in several states. Give the environment {name}, a list with the "
                "probability of starting in each state."
            )
        return (np.arange(len(self.states)) == firsts.pop()).astype(float)

    def _check_by_playing(self) -> None:
        """A wrapper or a slip can make the table untrue, and our answers with it."""
        env, rng, ended = self._env, np.random.default_rng(0), True
        read_mask = self._spaces.mask_reader(env)
        for step in range(CHECKED_STEPS):
            if ended:
                seen, info = _run(env.reset, seed=step)
                if not self._start[self._number(seen)]:
                    raise InputError(f"An episode began in state {seen}, whose probability is 0.")
            state = self._number(seen)
            legal = self._spaces.actions.legal(_run(read_mask, seen, info))
            if not np.array_equal(legal, self._legal[state]):
                raise InputError(
                    f"In state {seen} the environment allows other actions than its table does. "
                    f"List exactly the legal actions in P[{seen}], or define action_mask(state)."
                )
            action = int(rng.choice(np.flatnonzero(legal)))
            seen, reward, terminated, truncated, info = _run(env.step, self.actions[action])
            ended = terminated or truncated
            if not any(
                (outcome.state, outcome.terminated) == (self._number(seen), terminated)
                and math.isclose(outcome.reward, reward, rel_tol=1e-6)
                for outcome in self.outcomes[state, action]
            ):
                raise InputError(
                    f"The environment does not follow its table: P[{self.states[state]}]"
                    f"[{self.actions[action]}] lacks next state {seen}, reward {reward}, "
                    f"terminated {terminated}. Correct the table, or use dqn eval."
                )

    def _number(self, observation: Any) -> int:
        if int(observation) not in self.states:
            raise InputError(f"The observation {observation} lies outside its space.")
        return self.states.index(int(observation))


def _entry(table: Any, value: int, position: int) -> Any:
    """A dict goes by the environment's own values, and a list by position."""
    return table.get(value, {}) if isinstance(table, Mapping) else table[position]


def _distribution(probabilities: list[float], place: str) -> list[float]:
    total = math.fsum(probabilities)
    if min(probabilities) < 0 or not math.isclose(total, 1, abs_tol=1e-6):
        raise InputError(
            f"The probabilities in {place} must sum to 1, not {total:g}, and none be negative."
        )
    return [probability / total for probability in probabilities]


def _run(function: Any, *arguments: Any, **keywords: Any) -> Any:
    try:
        return function(*arguments, **keywords)
    except Exception as error:
        raise blame(error) from error
