"""Tell apart environments that are Python objects: two lambdas have the same name."""

import collections
import copyreg
import dis
import hashlib
import pickle
import sys
import types
import uuid
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from dqn_cli.envs.source import AnyEnv, EnvLike, layers_of

PLAIN_DATA = int | float | list | set | dict | collections.deque | np.ndarray | np.random.Generator
_first_seen: dict[int, str] = {}


def fingerprint(env: EnvLike) -> str | None:
    """A digest of the object's code, and of the values that it refers to. A name needs none."""
    if isinstance(env, str):
        return None
    if isinstance(env, AnyEnv):  # training changes its state, but not its task
        if id(env) not in _first_seen:
            _first_seen[id(env)] = _digest(env)
            weakref.finalize(env, _first_seen.pop, id(env))
        return _first_seen[id(env)]
    return _digest(env)


def state_digest(envs: Sequence[AnyEnv]) -> str:
    """A digest of what copies hold now, with the plain data of their classes and modules."""
    # A layer is looked into as well as pickled, since EzPickle keeps only its arguments.
    layers = [layer for env in envs for layer in layers_of(env)]
    classes = dict.fromkeys(map(type, layers))
    homes = [*layers, *classes, *(sys.modules.get(kind.__module__, kind) for kind in classes)]
    shared = [
        value
        for home in homes
        for name, value in vars(home).items()
        if isinstance(value, PLAIN_DATA) and not name.startswith("__")
    ]
    return _digest([envs, shared])


def _digest(env: Any) -> str:
    digest = hashlib.sha256()
    try:
        _Describer(types.SimpleNamespace(write=digest.update), env).dump(env)
    except Exception:  # it holds what cannot be described, so it may be like no other
        return uuid.uuid4().hex[:8]
    return digest.hexdigest()[:8]


class _Describer(pickle.Pickler):
    """Pickles for a digest alone: by what code does, and not by the line that it stands on."""

    def __init__(self, file: Any, env: EnvLike) -> None:
        super().__init__(file, protocol=4)
        self._env = env

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            return str, (value.__name__,)
        if isinstance(value, types.CodeType):
            return str, (repr(_instructions(value)),)
        if not isinstance(value, type | types.FunctionType):
            return NotImplemented if _pickles(value) else (str, (type(value).__name__,))
        has_a_home = value.__module__ != "__main__" and "<" not in value.__qualname__
        if has_a_home and (isinstance(value, type) or value is not self._env):
            return NotImplemented  # so it goes by its name
        return list, (), None, iter([value.__name__, *_contents(value)])


def _pickles(value: Any) -> bool:
    """What does not, such as a lock or an open file, is no part of a task."""
    try:
        return type(value) in copyreg.dispatch_table or bool(value.__reduce_ex__(4))
    except Exception:
        return False


def _contents(value: type | types.FunctionType) -> list[Any]:
    if isinstance(value, type):
        members = {name: item for name, item in vars(value).items() if not name.startswith("_")}
        methods = [item for item in vars(value).values() if isinstance(item, types.FunctionType)]
        data = {name: item for name, item in members.items() if not hasattr(item, "__get__")}
        return [value.__bases__, methods, data]
    used = [value.__globals__.get(name) for name in _global_names(value.__code__)]
    cells = [cell.cell_contents for cell in value.__closure__ or ()]
    return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, used]


def _instructions(constant: Any) -> Any:
    if isinstance(constant, types.CodeType):
        return constant.co_code, constant.co_names, [*map(_instructions, constant.co_consts)]
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant


def _global_names(code: types.CodeType) -> list[str]:
    inner = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    own = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    return [*own, *(name for part in inner for name in _global_names(part))]
