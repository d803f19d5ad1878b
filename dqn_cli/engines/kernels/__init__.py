"""Kernels written in Python, compiled once by numba, then loaded as machine code.

Importing numba and reading its own cache takes about as long as solving CartPole. So `build`
runs once per machine and version, and later processes need only llvmlite's loader.
"""

import contextlib
import ctypes
import functools
import hashlib
import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import msgspec
import numpy as np

from dqn_cli.engines.kernels.compiler import compile_apart
from dqn_cli.files import cache_folder, write_atomically

log = logging.getLogger(__name__)

LINE = 16  # floats in a cache line
ITEM_WIDTH = 32  # of the layers that the items of a list share
SCRATCH = 128 * 64  # floats of working memory that a matrix product needs


class Entry(msgspec.Struct):
    """A compiled kernel. It takes a table of (address, size) for its arrays, then its scalars."""

    machine_code: bytes
    symbol: str
    array_dtypes: list[str]
    scalar_dtypes: list[str]


def bind(kernel: str, *arrays: np.ndarray, group: str = "common") -> Callable[..., int]:
    """Fix a kernel's arrays, which it sees flat, and return a function of its scalars."""
    function, dtypes = library(group)[kernel]
    for array, dtype in zip(arrays, dtypes, strict=True):
        if array.dtype != dtype or not array.flags.c_contiguous:
            raise TypeError(f"{kernel} needs a contiguous {dtype} array")
    cells = [cell for array in arrays for cell in (array.ctypes.data, array.size)]
    table: Any = (ctypes.c_int64 * len(cells))(*cells)
    table.arrays = arrays  # keeps their memory alive
    return functools.partial(function, table)


def aligned_zeros(*shape: int) -> np.ndarray:
    """Floats that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape)
    memory = np.zeros(size + LINE, np.float32)
    return memory[-memory.ctypes.data // 4 % LINE :][:size].reshape(shape)


def target_machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=cpu_features().flatten(), opt=3, jit=True
    )


def cpu_features() -> llvm.FeatureMap:
    """Empty where LLVM cannot list them. The processor's name then implies them."""
    try:
        return llvm.get_host_cpu_features()
    except RuntimeError:
        return llvm.FeatureMap()


@functools.cache
def library(group: str) -> dict[str, tuple[Any, list[np.dtype]]]:
    """A group's kernels, with their arrays' types. The first call on a machine compiles them."""
    loader = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    entries = _entries(group)
    for entry in entries.values():
        loader.add_object_file(llvm.ObjectFileRef.from_data(entry.machine_code))
    loader.finalize_object()
    kernels = {}
    for name, entry in entries.items():
        scalars = [np.ctypeslib.as_ctypes_type(dtype) for dtype in entry.scalar_dtypes]
        prototype = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, *scalars)
        function: Any = prototype(loader.get_function_address(entry.symbol))
        function.loader = loader  # owns the machine code
        kernels[name] = function, [np.dtype(dtype) for dtype in entry.array_dtypes]
    return kernels


def _sealed(content: bytes) -> bytes:
    return content + hashlib.sha256(content).digest()


def _entries(group: str) -> dict[str, Entry]:
    processor = f"{llvm.get_process_triple()} {llvm.get_host_cpu_name()} {cpu_features().flatten()}"
    key = hashlib.sha256(f"{llvmlite.__version__} {processor} {group}".encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        key.update(source.read_bytes())
    path = cache_folder() / f"kernels-{key.hexdigest()[:24]}.bin"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored == _sealed(stored[:-32]):  # damaged machine code would crash us
            return msgspec.msgpack.decode(stored[:-32], type=dict[str, Entry])

    log.info("Compiling the kernels for this processor. This happens once.")
    entries = compile_apart(group)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, _sealed(msgspec.msgpack.encode(entries)))
    except OSError as error:
        log.warning("Cannot keep the kernels (%s). Set DQN_CACHE_DIR to a writable folder.", error)
    return entries
