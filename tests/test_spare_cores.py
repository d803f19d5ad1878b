"""A run of the command moves to spare cores, but only where that changes nothing."""

import os
import random
from pathlib import Path

import psutil
import pytest
from toy_envs import Gate, Recall, Stroll, assert_same_weights, in_file, train

import dqn_cli
from dqn_cli import RunError, processes
from dqn_cli.storage.logs import read_rows
from dqn_cli.training import schedule
from dqn_cli.training.online import spare_cores
from dqn_cli.training.online.spare_cores import SpareCores

RUN = {"steps": 800, "eval_every": 200, "n_envs": 4}


@pytest.fixture(autouse=True)
def moved(monkeypatch):
    """A run tries to move after its 50th step. This lists whether each try succeeded."""
    outcomes, move, before = [], SpareCores._move, set(psutil.Process().children())

    def noting(self):
        if self._episodes._clock >= 50:
            group = self._episodes.group
            move(self)
            outcomes.append(self._episodes.group is not group)

    monkeypatch.setattr(SpareCores, "_move", noting)
    monkeypatch.setattr(processes, "is_own_program", True)
    monkeypatch.setattr(schedule, "PROGRESS_SECONDS", 0)
    monkeypatch.setattr(spare_cores, "cores", lambda: 2)
    for name in "START_SECONDS", "OPENINGS", "SLOW_STEP":
        monkeypatch.setattr(spare_cores, name, 0)
    yield outcomes
    assert set(psutil.Process().children()) <= before


def assert_same_run(first, second):
    def scores(run):
        curve = [row.get("eval/return") for row in read_rows(Path(run.run_dir))]
        return curve, run.best_steps, run.best_return, run.random_return, run.baseline_return

    assert_same_weights(first, second)
    assert scores(first) == scores(second)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("CartPole-v1", {"preset": "c51", "baseline": lambda seen, env: int(seen[2] > 0)}),
        (Gate, {}),
        (Recall, {"memory": True}),
        (Stroll, {"eval_env_args": {"pay": 3}, "frame_stack": 2}),
    ],
)
def test_a_run_that_moves_is_the_same_run(env, settings, moved):
    assert_same_run(train(env, **RUN | settings), train(env, workers=0, **RUN | settings))
    assert moved == [True]


def test_training_and_evaluation_then_happen_in_other_processes():
    rows = read_rows(Path(train(Stroll, **RUN | {"eval_every": 100}).run_dir))
    here = [row["eval/info/pid"] == os.getpid() for row in rows if "eval/return" in row]
    trained_in = [row["train/info/pid"] for row in rows if "train/info/pid" in row]
    assert here[0] and not here[-1] and trained_in[-1] != os.getpid()


class Curriculum(Stroll):
    episodes = 0

    def reset(self, **arguments):
        self.episodes += 1
        self.pay = 1 + (self.episodes > 25)
        return super().reset(**arguments)


class SharedCurriculum(Stroll):
    steps = 0

    def __init__(self):
        super().__init__()
        SharedCurriculum.steps = 0

    def step(self, action):
        SharedCurriculum.steps += 1
        return super().step(action * (self.steps < 10**6))


class RareLuck(Stroll):
    def step(self, action):
        return super().step(action * (random.random() < 0.999))


class ByProcess(Stroll):
    def step(self, action):
        return super().step(action + os.getpid())


class Homebound(Stroll):
    def __init__(self):
        super().__init__()
        if not processes.is_own_program:
            raise OSError("the port is taken")


@pytest.mark.parametrize("env", [Curriculum, SharedCurriculum, RareLuck, ByProcess, Homebound])
def test_an_environment_that_would_go_otherwise_stays(env, moved, caplog):
    assert_same_run(train(env, **RUN), train(env, workers=0, **RUN))
    assert moved == [False] and "workers" not in caplog.text


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (processes, "is_own_program", False),
        (spare_cores, "cores", lambda: 1),
        (spare_cores, "room_for_twins", lambda: 2),
        (spare_cores, "SLOW_STEP", 1),
    ],
)
def test_no_worker_starts_for_a_python_program_or_where_it_would_not_pay(
    owner, name, value, monkeypatch
):
    monkeypatch.setattr(owner, name, value)
    monkeypatch.setattr(spare_cores, "start_workers", lambda count: pytest.fail("it started"))
    assert train(Stroll, **RUN).steps == RUN["steps"]


def test_a_run_that_ends_first_leaves_no_worker(moved):
    assert train(Stroll, **RUN | {"steps": 100}).steps == 100
    assert not moved


def test_a_worker_that_dies_after_the_move_loses_nothing(moved):
    def kill_workers(progress):
        if moved and progress.steps > 400:
            for child in psutil.Process().children():
                if "_serve" in child.cmdline():
                    child.kill()
            moved.clear()

    with pytest.raises(RunError, match="process died"):
        train(in_file("Stroll"), run_dir="run", on_progress=kill_workers, **RUN)
    assert_same_run(dqn_cli.train(resume="run"), train(Stroll, workers=0, **RUN))
