"""Signals and kills, sent to the real command."""

import contextlib
import os
import resource
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from run_helpers import assert_same_weights, flags, train

import dqn_cli
from dqn_cli.storage import checkpoint

HANGING = """
import os, time
import gymnasium as gym

class Env(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action):
        if os.path.exists("hang"):
            open("hanging", "w").close()
            time.sleep(1000)
        return self.env.step(action)
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@contextlib.contextmanager
def training(env="CartPole-v1", **settings):
    """A run in a process group of its own, which has saved once and would go on for hours."""
    words = [
        "--env",
        env,
        "--run-dir",
        "a run",
        *flags(steps=10**9, checkpoint_every=200, **settings),
    ]
    command = [sys.executable, "-m", "dqn_cli", "train", *words]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as run:
        try:
            wait_for(lambda: Path("a run/last.safetensors").exists() or run.poll() is not None)
            yield run
        finally:
            run.kill()


@pytest.mark.parametrize(
    ("number", "workers"), [(signal.SIGINT, 1), (signal.SIGTERM, 0), (signal.SIGHUP, 0)]
)
def test_a_signal_saves_and_prints_the_resume_command(number, workers):
    if signal.getsignal(number) == signal.SIG_IGN and number == signal.SIGHUP:
        pytest.skip("under nohup")
    with training(workers=workers) as run:
        children = psutil.Process(run.pid).children()
        os.killpg(run.pid, number)
        messages = run.communicate(timeout=120)[1]
    assert run.returncode == 128 + number
    assert "Traceback" not in messages
    assert bool(children) == bool(workers)
    assert not any(child.is_running() for child in children)
    steps = checkpoint.load("a run/last.safetensors").about.steps
    *_, score, saved, resume = messages.splitlines()
    (group,) = dqn_cli.compare("a run", score="best").groups
    assert score.startswith("The best policy so far") and f"returned {group.iqm:,.5g} " in score
    assert saved == f"Saved at step {steps:,}."
    assert shlex.split(resume) == ["Resume", "with:", "dqn", "train", "--resume", "a run"]
    dqn_cli.train(resume="a run", steps=steps + 200, workers=0)
    train("whole", steps=steps + 200)
    assert_same_weights("whole", "a run")


@pytest.mark.parametrize(
    ("number", "workers"), [(signal.SIGINT, 0), (signal.SIGTERM, 2), (signal.SIGKILL, 2)]
)
def test_a_signal_ends_a_run_whose_environment_hangs_and_leaves_no_worker(number, workers):
    Path("env.py").write_text(HANGING)
    with training("env.py:Env", workers=workers) as run:
        children = psutil.Process(run.pid).children()
        Path("hang").touch()
        wait_for(Path("hanging").exists)
        run.send_signal(number)
        messages = run.communicate(timeout=60)[1]  # which waits for the workers too
    wait_for(lambda: not any(map(is_alive, children)))
    Path("hang").unlink()
    steps = checkpoint.load("a run/last.safetensors").about.steps
    assert (f"Saved at step {steps:,}." in messages) == (number != signal.SIGKILL)
    dqn_cli.train(resume="a run", steps=steps + 100, workers=0)
    train("whole", steps=steps + 100)
    assert_same_weights("whole", "a run")


def test_a_second_ctrl_c_stops_at_once_and_the_last_save_is_whole():
    def impatient(progress):
        for _ in range(2):
            signal.raise_signal(signal.SIGINT)
            time.sleep(0.1)

    train("run", steps=200)
    with pytest.raises(KeyboardInterrupt) as caught:
        dqn_cli.train(resume="run", steps=400, on_progress=impatient)
    assert caught.value.__notes__ == ["Resume with: dqn train --resume run"]
    assert dqn_cli.train(resume="run").steps == 400


def test_a_running_run_uses_one_core_and_cannot_be_resumed_until_it_is_killed(monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    with training(workers=0) as run:
        assert psutil.Process(run.pid).num_threads() == 1
        with pytest.raises(dqn_cli.InputError, match="in use by another dqn process"):
            dqn_cli.train(resume="a run")
    dqn_cli.train(resume="a run", steps=1)
    assert not list(Path("a run").rglob(".*tmp*"))


def test_a_write_that_the_system_refuses_leaves_the_previous_save_whole(dqn):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    train("run", steps=400, buffer_size=5000, eval_every=0)
    done = dqn("train", "--resume", "run", "--steps", 2000, code=1, preexec_fn=limit_files)
    assert "Cannot write to run: File too large" in done.stderr
    assert "Resume with" in done.stderr and "Traceback" not in done.stderr
    assert checkpoint.load("run/last.safetensors").about.steps == 400
    assert dqn_cli.train(resume="run").steps == 2000


def test_random_kills_lose_nothing():
    pytest.importorskip("Box2D")
    command = [sys.executable, "-m", "benchmarks.kills", "--kills", "4"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count('"kills": 2') == 2
