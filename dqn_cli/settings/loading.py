"""Check the user's settings, and layer them: the file over the preset, and flags over both."""

import functools
import logging
import os
import re
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import msgspec

from dqn_cli.errors import InputError, did_you_mean
from dqn_cli.settings.notation import Dotted, is_key, parse_scalar, parse_yaml, refuse_dotted
from dqn_cli.settings.schema import AS_IN_FORMAT_1, Settings

log = logging.getLogger(__name__)

FIELDS = {field.name: field for field in msgspec.structs.fields(Settings)}
VERBATIM = ("env", "data", "network", "init_from", "best_by", "baseline")
MAX_FILE_BYTES = 100_000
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
        return with_later_settings(checked(values or {}))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def is_from_format_1(values: Mapping[str, Any]) -> bool:
    """Whether these are from a run's config.yaml, which has every setting of its time."""
    of_format_1 = FIELDS.keys() - {"time_limit", *AS_IN_FORMAT_1}
    return of_format_1 <= values.keys() and "time_limit" not in values


def with_later_settings(values: dict[str, Any]) -> dict[str, Any]:
    return AS_IN_FORMAT_1 | values if is_from_format_1(values) else values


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
        refuse_dotted(parse_scalar(given) if isinstance(given, str) else given, name)
    if name == "hidden" and not isinstance(given, list | tuple):
        value = [] if value is None else re.findall(r"[^\s,x\[\]()]+", str(value))
    elif name == "time_limit" and (match := DURATION.fullmatch(str(value).strip().lower())):
        count = parse_scalar(match[1])
        value = count * SECONDS[match[2]] if isinstance(count, int | float) else value
    elif isinstance(value, str) and name not in VERBATIM:
        unset = value.lower() == "auto" and field.default is None
        value = None if unset else parse_scalar(value.lower())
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
    if isinstance(value, dict) and not all(map(is_key, value)):
        raise TypeError("got a key that is neither text nor a number")
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            _check_keys(item)


def _plain(value: Any) -> Any:
    if isinstance(value, Dotted):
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
