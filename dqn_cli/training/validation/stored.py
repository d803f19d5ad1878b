"""The validator's policies as checkpoints, and its state as a run saves it."""

import contextlib
from pathlib import Path

import msgspec
from msgspec.structs import replace

from dqn_cli.errors import InputError
from dqn_cli.settings import Settings
from dqn_cli.storage import checkpoint
from dqn_cli.storage.checkpoint import Checkpoint
from dqn_cli.training.validation.rounds import Candidate
from dqn_cli.training.validation.statistics import Scorecard
from dqn_cli.training.validation.validator import Standing, Validator


class ValidatorState(msgspec.Struct):
    standing: Standing
    best: Checkpoint | None
    goal: float | None


def as_checkpoint(candidate: Candidate) -> Checkpoint:
    weights, about = candidate.policy
    return Checkpoint(weights, replace(about, trial=msgspec.to_builtins(candidate.card)))


def state_of(validator: Validator) -> ValidatorState:
    best = as_checkpoint(validator.best) if validator.best else None
    return ValidatorState(validator.standing, best, validator.goal)


def restore(validator: Validator, state: ValidatorState, settings: Settings) -> None:
    standing = state.standing
    if state.goal != validator.goal:
        standing = replace(standing, goal_was_seen=False, passed_test=None)
    if state.best:
        validator.best = _candidate(state.best, settings)
        if state.best.about.settings.best_by != settings.best_by:
            standing = replace(standing, history=[], passed_test=None)
    validator.standing = standing


def inherit(validator: Validator, file: Path, settings: Settings) -> None:
    """Take up a run's best checkpoint, if that is not the best that its saved state knows of."""
    with contextlib.suppress(InputError, msgspec.ValidationError):  # then there is none to keep
        found = _candidate(checkpoint.load(file), settings)
        if not validator.best or found.card.steps != validator.best.card.steps:
            validator.inherited = found


def _candidate(saved: Checkpoint, settings: Settings) -> Candidate:
    """Scores by another measure are dropped, so that policy will play its episodes again."""
    about = saved.about
    usable = about.trial and about.settings.best_by == settings.best_by
    card = msgspec.convert(about.trial, Scorecard) if usable else Scorecard(about.steps)
    return Candidate(Checkpoint(saved.weights, replace(about, settings=settings, trial=None)), card)
