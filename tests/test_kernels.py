"""The kernels compile whatever numba has been told, and a failure to compile names its way out."""

import os
import sys
from pathlib import Path

import llvmlite.binding as llvm
import pytest
from run_helpers import assert_same_weights, flags, train

from dqn_cli.engines import kernels


@pytest.fixture
def fresh(tmp_path):
    """The environment of a user who has no kernels yet."""
    return os.environ | {"DQN_CACHE_DIR": str(tmp_path / "cache")}


def test_numbas_settings_hold_for_the_users_code_and_not_for_ours(dqn, fresh):
    Path("own.py").write_text(
        "import inspect, gymnasium, numba\n"
        "class Own(gymnasium.Wrapper):\n"
        "    def __init__(self):\n"
        "        super().__init__(gymnasium.make('CartPole-v1'))\n"
        "    def step(self, action):\n"
        "        assert inspect.isfunction(numba.njit(lambda: 0))\n"
        "        return super().step(action)\n"
    )
    Path(".numba_config.yaml").write_text("boundscheck: 1\n")
    chosen = flags(steps=200, workers=0, run_dir="run")
    dqn("train", "--env", "own.py:Own", *chosen, env=fresh | {"NUMBA_DISABLE_JIT": "1"})
    assert list(Path("cache").glob("kernels-*"))
    assert_same_weights("run", train("plain", steps=200).run_dir)


@pytest.mark.parametrize(
    ("numba", "cause"),
    [("raise ImportError('moved')", "ImportError: moved"), ("import os; os._exit(7)", "code 7")],
)
def test_a_numba_that_cannot_compile_them_is_reported_in_a_few_words(dqn, fresh, numba, cause):
    Path("other").mkdir()
    Path("other/numba.py").write_text(numba)
    path = os.pathsep.join([str(Path("other").resolve()), *sys.path])
    said = dqn("train", "--env", "CartPole-v1", code=1, env=fresh | {"PYTHONPATH": path}).stderr
    said = " ".join(said.split())
    assert cause in said and "new virtual environment" in said and "Traceback" not in said
    assert not list(Path().glob("cache/kernels-*"))


def test_a_processor_whose_features_llvm_cannot_list_is_compiled_for_by_name(monkeypatch):
    def unknown():
        raise RuntimeError("failed to get host cpu features.")

    monkeypatch.setattr(llvm, "get_host_cpu_features", unknown)
    assert not kernels.cpu_features()
    module = llvm.parse_assembly("define i32 @one() { ret i32 1 }")
    assert "one" in kernels.target_machine().emit_assembly(module)
