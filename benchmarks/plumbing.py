"""What we wrote by hand, against the library that does it. Fills docs/architecture.md."""

import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import loky
import numba
import numpy as np

from benchmarks import blocks
from dqn_cli.engines.kernels import SCRATCH
from dqn_cli.engines.kernels.matmul import add_product
from dqn_cli.processes import Channel, Worker

PAGE = Path(__file__).parents[1] / "docs" / "architecture.md"
SHAPES = [(1, 128, 128), (16, 128, 128), (64, 128, 128), (128, 256, 256), (256, 512, 512)]
REPEATS = 200


@numba.njit
def ours(c: np.ndarray, a: np.ndarray, b: np.ndarray, scratch: np.ndarray) -> None:
    for _ in range(REPEATS):
        add_product(c, a, b, False, False, scratch)


@numba.njit
def blas(c: np.ndarray, a: np.ndarray, b: np.ndarray, scratch: np.ndarray) -> None:
    for _ in range(REPEATS):
        np.dot(a, b, c)  # which numba hands to SciPy's OpenBLAS


def aligned(rows: int, columns: int) -> np.ndarray:
    """Random numbers that start on a cache line, as the engine's do."""
    memory = np.random.default_rng(rows).random(rows * columns + 16, np.float32)
    return memory[-memory.ctypes.data // 4 % 16 :][: rows * columns].reshape(rows, columns)


def microseconds(multiply: Callable, rows: int, inner: int, columns: int) -> float:
    arrays = aligned(rows, columns), aligned(rows, inner), aligned(inner, columns)
    scratch = aligned(1, SCRATCH)[0]
    return min(timeit.repeat(lambda: multiply(*arrays, scratch), number=1)) / REPEATS * 1e6


def keeps_bits(multiply: Callable) -> bool:
    """Whether a row comes out the same alone and in a batch, as evaluation needs."""
    a, b, scratch = aligned(64, 128), aligned(128, 128), aligned(1, SCRATCH)[0]
    alone, together = np.zeros((1, 128), "f4"), np.zeros((64, 128), "f4")
    multiply(alone, a[:1], b, scratch)
    multiply(together, a, b, scratch)
    return np.array_equal(alone[0], together[0])


def import_seconds(module: str) -> float:
    code = f"import numpy, time; t = time.time(); import {module}; print(time.time() - t)"
    return min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(3))


def echo(parent: Channel) -> None:
    for message in parent:
        parent.send(message)


def round_trip(call: Callable[[object], object]) -> float:
    """Microseconds for a message like a step of 8 copies, there and back."""
    message, times = ({"numbers": np.zeros((8, 8), "f4")}, [0.0] * 8), []
    for _ in range(2000):
        began = time.perf_counter()
        call(message)
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e6


def main() -> None:
    from benchmarks import plumbing  # a worker imports its function by this name

    rows = [
        [
            "product {}×{} by {}".format(*shape[:2], "×".join(map(str, shape[1:]))),
            *(f"{microseconds(multiply, *shape):,.1f} µs" for multiply in (ours, blas)),
        ]
        for shape in SHAPES
    ]
    same = ["yes" if keeps_bits(multiply) else "no" for multiply in (ours, blas)]
    rows.append(["a row has the same bits in any batch", *same])
    rows.append(["to import", "", f"{import_seconds('scipy.linalg.cython_blas'):.2f} s"])
    worker = Worker(plumbing.echo)
    with loky.ProcessPoolExecutor(1) as pool:
        calls = (
            lambda message: worker.send(message) or worker.receive(),
            lambda message: pool.submit(tuple, message).result(),
        )
        rows.append(["a message to a worker and back", *(f"{round_trip(c):.0f} µs" for c in calls)])
    worker.stop()
    print(table := blocks.table(["", "ours", "OpenBLAS, or loky"], rows))
    blocks.fill(PAGE, "plumbing", table)


if __name__ == "__main__":
    main()
