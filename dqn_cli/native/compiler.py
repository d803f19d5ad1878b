"""The program that compiles the kernels. It answers with them, or with what went wrong.

Numba's settings hold for a whole process, and the user's, such as NUMBA_DISABLE_JIT, are meant for
their own code. Here they can be dropped, and a crash of LLVM ends no run.
"""

import os
from pathlib import Path

from dqn_cli import processes


def _serve() -> None:
    _, answers = processes.take_pipes()
    for name in [name for name in os.environ if name.startswith("NUMBA_")]:
        del os.environ[name]
    os.chdir(Path(__file__).parent)  # away from the user's .numba_config.yaml
    try:
        from dqn_cli.native.build import compile_kernels

        processes.send(answers, compile_kernels())
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]  # numba's messages run to pages
        processes.send(answers, f"{type(error).__name__}: {first_line}")


if __name__ == "__main__":
    _serve()
