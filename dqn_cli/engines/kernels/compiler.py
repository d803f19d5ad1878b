"""Compile the kernels in a worker process.

Numba's settings hold for a whole process, and the user's, such as NUMBA_DISABLE_JIT, are meant for
their own code. In a worker they can be dropped, and a crash of LLVM ends no run.
"""

import os
from pathlib import Path
from typing import Any

import llvmlite

from dqn_cli.errors import RunError
from dqn_cli.processes import Channel, Worker


def compile_apart(group: str) -> Any:
    """What `build.compile_kernels` returns."""
    worker = Worker(_serve)
    try:
        worker.send(group)
        answer = worker.receive()
    except EOFError:
        answer = f"the compiler died with exit code {worker.process.wait()}"
    finally:
        worker.stop()
    if isinstance(answer, str):
        raise RunError(
            f"Cannot compile the kernels with llvmlite {llvmlite.__version__} ({answer}). Install "
            "dqn-cli again, in a new virtual environment, for a numba that it was tested with."
        )
    return answer


def _serve(parent: Channel) -> None:
    for name in [name for name in os.environ if name.startswith("NUMBA_")]:
        del os.environ[name]
    os.chdir(Path(__file__).parent)  # away from the user's .numba_config.yaml
    try:
        from dqn_cli.engines.kernels.build import compile_kernels

        parent.send(compile_kernels(parent.receive()))
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]  # numba's messages run to pages
        parent.send(f"{type(error).__name__}: {first_line}")
