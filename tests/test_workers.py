"""Worker processes, and the simulator that opens only once."""

import contextlib
import os
import random
import signal
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
from toy_envs import BRIEF, Gate, Licensed, Stroll, assert_same_weights, in_file, train

import dqn_cli
from dqn_cli import InputError, RunError
from dqn_cli.envs.task import Task
from dqn_cli.settings import Settings


@pytest.fixture(autouse=True)
def no_worker_is_left():
    before = set(psutil.Process().children())
    yield
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize(
    "env", [in_file("Stroll"), lambda: Gate("method"), "Local-v0"], ids=["file", "factory", "id"]
)
def test_workers_change_no_weight(env, monkeypatch):
    monkeypatch.setitem(gym.registry, "Local-v0", gym.envs.registration.EnvSpec("Local-v0", Stroll))
    here, there = (train(env, workers=n, n_envs=5, frame_stack=2, **BRIEF) for n in (0, 2))
    assert_same_weights(here, there)


def test_workers_evaluate_and_resume_like_one_process():
    env, settings = in_file("Stroll"), {"eval_every": 200, "n_envs": 3}
    whole, half = train(env, steps=600, **settings), train(env, steps=300, **settings)
    resumed = dqn_cli.train(resume=half.run_dir, steps=600, workers=2)
    assert_same_weights(whole, resumed)
    assert whole.best_return == resumed.best_return


def test_a_step_of_a_millisecond_gets_workers_by_itself():
    run = train(Stroll, env_args={"sleep": 1e-3}, n_envs=2, steps=40)
    assert dqn_cli.evaluate(run.checkpoint, Stroll, episodes=1).info["pid"] != os.getpid()
    assert Task(Stroll, Settings()).workers(16) == 0
    slow = Task(lambda: Stroll(sleep=1e-3), Settings())
    assert (slow.workers(2), slow.evaluation_copies(2)) == (2, 2)


def test_an_environment_that_cannot_travel_stays_here_unless_workers_are_asked_for(caplog):
    lock = threading.Lock()

    def make():
        with lock:
            return Stroll(sleep=1e-3)

    assert train(make, steps=8).steps == 8
    assert "Going on without workers" in caplog.text
    with pytest.raises(InputError, match="--workers 0"):
        train(make, workers=1)


def test_what_a_worker_prints_does_no_harm(capfd):
    class Chatty(Stroll):
        def step(self, action):
            os.write(1, b"hello\n")
            return super().step(action)

    train(Chatty, workers=1, steps=8)
    assert "hello" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("how", "message"), [("raise", "(?s)toy_envs.py.*gears jammed"), ("exit", "process died")]
)
def test_a_fault_in_a_worker_is_reported_and_the_run_resumes(how, message):
    Path("broken").write_text(how)
    with pytest.raises(RunError, match=message):
        train(in_file("Crashing"), workers=1, run_dir="run", **BRIEF)
    Path("broken").unlink()
    resumed = dqn_cli.train(resume="run", workers=0)
    assert_same_weights(resumed, train(in_file("Crashing"), **BRIEF))


@pytest.mark.parametrize("lazy", [False, True])
def test_a_simulator_that_opens_once_trains_and_evaluates(lazy, caplog):
    run = train(Licensed, env_args={"lazy": lazy}, steps=600, eval_every=100)
    assert "one serves for all" in caplog.text
    assert dqn_cli.evaluate(run.checkpoint, Licensed, episodes=5).info["is_success"] == 1
    # Its episodes are brought back after each evaluation, which so changes nothing.
    assert_same_weights(run, train(Stroll, n_envs=1, steps=600))
    assert not Path("licence").exists()


def test_a_simulator_that_opens_once_can_move_to_its_one_worker():
    assert train(Licensed, n_envs=1, workers=1, steps=10).steps == 10


def test_an_environment_object_is_itself_the_one_that_steps():
    env = Stroll(lengths=[1000], sleep=5e-4)
    train(env, n_envs=1, steps=20)
    assert env.time == 20


class Careless(Stroll):
    def observe(self):
        return np.array([random.random(), np.random.random()], np.float32)


@pytest.mark.parametrize("workers", [0, 2])
def test_the_seed_holds_for_an_environment_that_draws_from_the_global_generators(workers):
    before = random.getstate(), np.random.get_state()[1].tolist()
    once = train(Careless, workers=workers, **BRIEF)
    assert before == (random.getstate(), np.random.get_state()[1].tolist())
    random.random(), np.random.random()
    assert_same_weights(once, train(Careless, workers=workers, eval_every=100, **BRIEF))


def test_ctrl_c_that_reaches_a_worker_as_on_windows_leaves_it_running():
    with contextlib.closing(Task(Stroll, Settings(workers=1)).open(1)) as group:
        group._workers[0].process.send_signal(signal.SIGINT)
        assert len(group.reset([0], [0])["numbers"]) == 1


def test_a_worker_gets_the_time_to_close_its_environments():
    class Slow(Stroll):
        def close(self):
            if os.getpid() != parent:
                time.sleep(2.2)
                Path("closed").touch()

    parent = os.getpid()
    train(Slow, workers=1, n_envs=1, steps=8)
    assert Path("closed").exists()


def test_a_worker_closes_its_environments_though_its_last_answer_overfills_the_pipe():
    class Wide(Stroll):
        observation_space = gym.spaces.Box(0, 1, (50_000,))

        def observe(self):
            return np.zeros(50_000, np.float32)

        def close(self):
            if os.getpid() != parent:
                Path("closed").touch()

    parent = os.getpid()
    with contextlib.closing(Task(Wide, Settings(workers=1)).open(1)) as group:
        group.reset([0], [0])
        group.send([0], [0])
    assert Path("closed").exists()
