"""Values as people type them on a command line or save them in YAML, and back again."""

import contextlib
import json
import math
import re
from collections.abc import Iterable
from typing import Any

import msgspec
import yaml

from dqn_cli.errors import InputError
from dqn_cli.settings.schema import Settings

UNSAFE_IN_YAML = "[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]"
WORDS: dict[str, Any] = (
    dict.fromkeys(["true", "yes", "on"], True)
    | dict.fromkeys(["false", "no", "off"], False)
    | dict.fromkeys(["null", "none", "~", ""])
    | {".inf": math.inf, "-.inf": -math.inf}
)


class Dotted(float):
    """A number such as 100.000, which in much of the world is a hundred thousand."""


def parse_pairs(pairs: Iterable[str]) -> dict[str, Any]:
    values = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not key or not equals:
            raise InputError(f"Expected KEY=VALUE, such as is_slippery=false, but got {pair!r}.")
        values[key.strip()] = parse_value(text)
    return values


def parse_value(text: str) -> Any:
    """A value on a command line. It is YAML if it starts like a list, a dict or a quotation."""
    return parse_yaml(text) if text.startswith(("[", "{", '"', "'")) else parse_scalar(text)


def parse_whole(text: str) -> Any:
    """`parse_value` where a whole number is wanted."""
    refuse_dotted(value := parse_value(text), "The number")
    return float(value) if isinstance(value, float) else value


def parse_yaml(text: str | bytes) -> Any:
    """Like `yaml.safe_load`, but 1e-4 is a number, 010 is ten, and a repeated key is an error."""
    budget = iter(range(100_000))  # aliases can make a small file endless

    def build(node: yaml.Node) -> Any:
        if next(budget, None) is None:
            raise InputError("it holds more than 100,000 values.")
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else parse_scalar(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [build(item) for item in node.value]
        mapping = {}
        for key, value in node.value:
            name = build(key) if isinstance(key, yaml.ScalarNode) else None
            name = name if is_key(name) else key.value  # on, off and none are names here
            if not isinstance(key, yaml.ScalarNode) or name in mapping:
                raise InputError(f"the key on line {key.start_mark.line + 1} must be a new name.")
            mapping[name] = build(value)
        return mapping

    try:
        root = yaml.compose(text, Loader=yaml.SafeLoader)
        return root and build(root)
    except InputError:
        raise
    except (yaml.YAMLError, RecursionError, OverflowError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"line {mark.line + 1} is " if mark else ""
        problem = getattr(error, "problem", None) or getattr(error, "reason", error)
        raise InputError(f"{where}not valid YAML: {problem}.") from None


def parse_scalar(text: str) -> Any:
    dotted = re.fullmatch(r"[1-9]\d{0,2}\.000", text.strip())
    for number in (int, Dotted if dotted else float):
        with contextlib.suppress(ValueError):
            return number(text)
    return WORDS.get(text.strip().lower(), text)


def is_key(key: Any) -> bool:
    return type(key) in (str, int) or (isinstance(key, float) and math.isfinite(key))


def refuse_dotted(value: Any, name: str) -> None:
    if isinstance(value, Dotted):
        raise InputError(
            f"{name} {value:.3f} is ambiguous. Write {value:.0f} or {1000 * value:.0f}."
        )


def to_yaml(settings: Settings | dict[str, Any]) -> str:
    values = msgspec.to_builtins(settings)
    text = "\n".join(f"{name}: {inline(value)}" for name, value in values.items())
    return re.sub(UNSAFE_IN_YAML, lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"


def inline(value: Any) -> str:
    """YAML on one line. It is JSON too, unless a key is a number. Quotes keep "1e5" as text."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{inline(k)}: {inline(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(inline(item) for item in value) + "]"
    return json.dumps(value, ensure_ascii=False)
