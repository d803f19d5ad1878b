"""Read what a sweep varies: lists of values, and ranges for a search."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from dqn_cli.errors import InputError
from dqn_cli.settings import loading, notation

NUMBER = r"[-+]?(?:\d[\d_]*(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
RANGE = re.compile(rf"({NUMBER})\.\.({NUMBER})(?::(log|linear))?")
PIECE = re.compile(r"""'[^']*'|"[^"]*"|.""")


class Range(msgspec.Struct, frozen=True):
    """Whole numbers if both ends are."""

    low: int | float
    high: int | float
    log: bool


Axis = list[Any] | Range
Point = dict[str, Any]  # a value for each axis


def read_axes(grid: Mapping[str, Any] | Iterable[str]) -> dict[str, Axis]:
    """From KEY=A,B words, or from a dict that holds lists or the text after the equals sign."""
    pairs = grid.items() if isinstance(grid, Mapping) else map(_split, grid)
    axes: dict[str, Axis] = {}
    for given, values in pairs:
        name, dot, argument = given.strip().partition(".")
        key = re.sub("env_arg$", "env_args", name.replace("-", "_")) + dot + argument
        if key == "seed":
            raise InputError("Give the seeds as --seeds N, and the first one as --seed S.")
        if key in axes:
            raise InputError(f"--grid names {key} twice. Give its values once: {key}=A,B")
        axes[key] = _read_axis(key, values)
    return dict(sorted(axes.items()))


def overlay(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Lay changes over settings. A dict is merged, and env_args.NAME stands for one entry."""
    merged = dict(settings)
    for key, value in changes.items():
        name, _, argument = key.partition(".")
        value = {argument: value} if argument else value
        merged[name] = merged.get(name, {}) | value if isinstance(value, dict) else value
    return merged


def shown(key: str, value: Any) -> str:
    """A value as --grid takes it."""
    if key == "hidden":
        return "x".join(map(str, value)) or "[]"
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def describe(point: Point) -> str:
    return " ".join(f"{key}={shown(key, value)}" for key, value in point.items())


def _split(word: str) -> tuple[str, str]:
    key, equals, values = word.partition("=")
    if not key or not equals:
        raise InputError(f"--grid takes KEY=A,B, such as gamma=0.9,0.99, but got {word!r}.")
    return key, values


def _read_axis(key: str, given: Any) -> Axis:
    if isinstance(given, str):
        if match := RANGE.fullmatch(given.strip()):
            return _read_range(key, *match.groups())
        given = [_read_word(key, word) for word in _words(given)]
    elif not isinstance(given, Iterable):
        given = [given]
    values = [_checked(key, value) for value in given]
    if not values:
        raise InputError(f"--grid {key} has no values. Give them as {key}=A,B")
    return list({shown(key, value): value for value in values}.values())


def _words(text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotation marks."""
    words, depth = [""], 0
    for piece in PIECE.findall(text):
        depth += (piece in "[{") - (piece in "]}")
        if piece == "," and not depth:
            words.append("")
        else:
            words[-1] += piece
    return [word.strip() for word in words if word.strip()]


def _read_word(key: str, word: str) -> Any:
    return word.strip("\"'") if key in loading.VERBATIM else notation.parse_value(word)


def _read_range(key: str, start: str, stop: str, scale: str | None) -> Range:
    low, high = (_checked(key, _read_word(key, word)) for word in (start, stop))
    if not all(type(end) in (int, float) for end in (low, high)):
        raise InputError(f"{key} is not a number, so it has no range. List its values: {key}=A,B")
    if low >= high or (scale == "log" and low <= 0):
        raise InputError(f"The range of {key} must rise, and on a log scale start above 0.")
    return Range(low, high, scale == "log" if scale else low > 0 and high >= 10 * low)


def _checked(key: str, value: Any) -> Any:
    name, _, argument = key.partition(".")
    if argument and name not in ("env_args", "eval_env_args"):
        raise InputError(f"There is no setting {key!r}. An environment's argument is env_arg.NAME")
    checked = loading.checked(overlay({}, {key: value}))[name]
    checked = checked[argument] if argument else checked
    return list(checked) if isinstance(checked, tuple) else checked  # as JSON will give it back
