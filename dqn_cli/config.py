"""Read settings as people type and save them, and layer them: preset < file < flags."""

import contextlib
import functools
import json
import logging
import math
import os
import re
from collections.abc import Iterable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import msgspec
import yaml

from dqn_cli.errors import InputError, did_you_mean
from dqn_cli.settings import Settings

log = logging.getLogger(__name__)

FIELDS = {field.name: field for field in msgspec.structs.fields(Settings)}
VERBATIM = ("env", "network", "init_from", "best_by")
MAX_FILE_BYTES = 100_000
UNSAFE_IN_YAML = "[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]"
DURATION = re.compile(r"(.*\d)\s*(s|m|min|h)")
SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600}
OTHER_NAMES = {  # as other tools call them
    "total_timesteps": "steps",
    "n_timesteps": "steps",
    "net_arch": "hidden",
    "lr": "learning_rate",
    "exploration_fraction": "exploration_steps",
    "env_id": "env",
    "env_kwargs": "env_args",
}
WORDS: dict[str, Any] = (
    dict.fromkeys(["true", "yes", "on"], True)
    | dict.fromkeys(["false", "no", "off"], False)
    | dict.fromkeys(["null", "none", "~", ""])
    | {".inf": math.inf, "-.inf": -math.inf}
)


class _Dotted(float):
    """A number such as 100.000, which in much of the world is a hundred thousand."""


def gather(flags: Mapping[str, Any], config_file: str | Path | None = None) -> dict[str, Any]:
    """The settings that the user chose, checked one by one."""
    chosen = read_file(Path(config_file).expanduser()) if config_file else {}
    given = checked(flags)
    if "preset" in given:
        warn_if_overridden(given["preset"], chosen)
    for name, value in given.items():
        chosen[name] = chosen.get(name, {}) | value if isinstance(value, dict) else value
    return _preset(chosen.get("preset")) | chosen


def warn_if_overridden(preset: str | None, from_file: Mapping[str, Any]) -> None:
    """A run's config.yaml holds every setting, so another preset beside it would be only a name."""
    own, files = _preset(preset), _preset(from_file.get("preset"))
    if own != files and (own or files).keys() - {"preset"} <= from_file.keys():
        log.warning(
            f"The preset {preset or 'default'} changes nothing: the config file overrides all "
            "its settings. Drop --config, or delete those lines."
        )


def presets() -> dict[str, Any]:
    files = resources.files("dqn_cli.configs").iterdir()
    return {file.name.removesuffix(".yaml"): file for file in files if file.name.endswith(".yaml")}


def _preset(name: str | None) -> dict[str, Any]:
    if name in (None, "default"):
        return {}
    known = presets()
    if name not in known:
        raise InputError(f"There is no preset {name!r}. Choose from {', '.join(sorted(known))}.")
    own = read_file(known[name])
    return _preset(own.get("preset")) | own


def read_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise InputError("a config file may hold at most 100 kB.")
        values = parse_yaml(content)
        if not isinstance(values, dict | None):
            raise InputError("expected lines such as 'batch_size: 64'.")
        return checked(values or {})
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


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


def checked(values: Mapping[str, Any]) -> dict[str, Any]:
    converted: dict[str, Any] = {}
    for key, value in values.items():
        name = str(key).replace("-", "_")
        if name in converted:
            raise InputError(f"{name} is given twice. Keep one.")
        converted[name] = _convert(name, value)
    return converted


def _convert(name: str, given: Any) -> Any:
    if name not in FIELDS:
        hint = did_you_mean(OTHER_NAMES.get(name, name), FIELDS) or " See dqn train --help."
        raise InputError(f"There is no setting {name[:80]!r}.{hint}")
    field, value = FIELDS[name], _storable(name, given)
    if isinstance(type_of(name), msgspec.inspect.IntType):
        _refuse_dotted(_scalar(given) if isinstance(given, str) else given, name)
    if name == "hidden" and not isinstance(given, list | tuple):
        value = [] if value is None else re.findall(r"[^\s,x\[\]()]+", str(value))
    elif name == "time_limit" and (match := DURATION.fullmatch(str(value).strip().lower())):
        count = _scalar(match[1])
        value = count * SECONDS[match[2]] if isinstance(count, int | float) else value
    elif isinstance(value, str) and name not in VERBATIM:
        unset = value.lower() == "auto" and field.default is None
        value = None if unset else _scalar(value.lower())
    elif value is None and field.default_factory is dict:
        value = {}
    try:
        return msgspec.convert(_storable(name, value), field.type, strict=False)
    except (msgspec.ValidationError, UnicodeError):
        raise InputError(
            f"{name} cannot be {repr(given)[:80]}. It takes {describe_type(name)}."
        ) from None


def _storable(name: str, given: Any) -> Any:
    """Only what config.yaml gives back unchanged, or a resumed run would differ."""
    try:
        value = msgspec.to_builtins(given, enc_hook=_plain)
        _check_keys(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{name} must be plain numbers, text, lists and dicts ({error}). To give an "
            "environment other objects, pass a factory that makes it."
        ) from None
    return value


def _check_keys(value: Any) -> None:
    if isinstance(value, dict) and not all(map(_is_key, value)):
        raise TypeError("got a key that is neither text nor a number")
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            _check_keys(item)


def _is_key(key: Any) -> bool:
    return type(key) in (str, int) or (isinstance(key, float) and math.isfinite(key))


def _refuse_dotted(value: Any, name: str) -> None:
    if isinstance(value, _Dotted):
        raise InputError(
            f"{name} {value:.3f} is ambiguous. Write {value:.0f} or {1000 * value:.0f}."
        )


def _plain(value: Any) -> Any:
    if isinstance(value, _Dotted):
        return float(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"got a {type(value).__name__}")


def about(name: str) -> Any:
    """A setting's group, as `title`, and its `description`."""
    return FIELDS[name].type.__metadata__[-1]


@functools.cache
def type_of(name: str) -> Any:
    """A setting's msgspec type, less its description and its None."""
    kind: Any = msgspec.inspect.type_info(FIELDS[name].type)
    kind = kind.type
    return kind.types[0] if isinstance(kind, msgspec.inspect.UnionType) else kind


def describe_type(name: str) -> str:
    if name == "time_limit":
        return "seconds above 0, or a time such as 90s, 5m or 2h"
    kind = type_of(name)
    match kind:
        case msgspec.inspect.IntType():
            return f"a whole number from {kind.ge:,} to {kind.le:,}"
        case msgspec.inspect.FloatType():
            low = f"above {kind.gt:g}, up" if kind.ge is None else f"from {kind.ge:g}"
            return f"a number {low} to {kind.le:g}"
        case msgspec.inspect.LiteralType():
            return "one of " + ", ".join(map(str, kind.values))
        case msgspec.inspect.BoolType():
            return "true or false"
        case msgspec.inspect.VarTupleType():
            return "up to 32 widths from 1 to 16,384, such as 64,64"
        case msgspec.inspect.DictType():
            return "names with values"
    return "text"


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
    return parse_yaml(text) if text.startswith(("[", "{", '"', "'")) else _scalar(text)


def parse_whole(text: str) -> Any:
    """`parse_value` where a whole number is wanted."""
    _refuse_dotted(value := parse_value(text), "The number")
    return float(value) if isinstance(value, float) else value


def parse_yaml(text: str | bytes) -> Any:
    """Like `yaml.safe_load`, but 1e-4 is a number, 010 is ten, and a repeated key is an error."""
    budget = iter(range(100_000))  # aliases can make a small file endless

    def build(node: yaml.Node) -> Any:
        if next(budget, None) is None:
            raise InputError("it holds more than 100,000 values.")
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _scalar(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [build(item) for item in node.value]
        mapping = {}
        for key, value in node.value:
            name = build(key) if isinstance(key, yaml.ScalarNode) else None
            name = name if _is_key(name) else key.value  # on, off and none are names here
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


def _scalar(text: str) -> Any:
    dotted = re.fullmatch(r"[1-9]\d{0,2}\.000", text.strip())
    for number in (int, _Dotted if dotted else float):
        with contextlib.suppress(ValueError):
            return number(text)
    return WORDS.get(text.strip().lower(), text)
