"""JSON in which a dict's keys may be numbers, as those of an environment's arguments may."""

import json
from typing import Any

import msgspec

PAIRS = "$pairs"


def dumps(value: Any, **layout: Any) -> str:
    return json.dumps(_with_pairs(msgspec.to_builtins(value)), **layout)


def loads(text: str | bytes) -> Any:
    return json.loads(text, object_hook=lambda d: dict(d[PAIRS]) if PAIRS in d else d)


def _with_pairs(value: Any) -> Any:
    if isinstance(value, dict):
        if PAIRS not in value and all(isinstance(key, str) for key in value):
            return {key: _with_pairs(item) for key, item in value.items()}
        return {PAIRS: [[key, _with_pairs(item)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [item if type(item) is float else _with_pairs(item) for item in value]
    return value
