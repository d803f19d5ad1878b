"""A run of the command moves to a second core, but only where that changes nothing."""

import os
import random
import time
from pathlib import Path

import psutil
import pytest
from gymnasium.utils import EzPickle
from toy_envs import Gate, Recall, Stroll, assert_same_weights, in_file, train

import dqn_cli
from dqn_cli import RunError, processes
from dqn_cli.storage.logs import read_rows
from dqn_cli.training import schedule
from dqn_cli.training.online import second_core
from dqn_cli.training.online.second_core import SecondCore

RUN = {"steps": 800, "eval_every": 200, "n_envs": 4}


@pytest.fixture(autouse=True)
def moved(monkeypatch):
    """A run tries to move after its 50th step. This lists whether each try succeeded."""
    outcomes, use, before = [], SecondCore.use_when_due, set(psutil.Process().children())

    def at_a_fixed_step(self):
        if not (opening := self._opening):
            use(self)
        elif self._episodes._clock >= 50:
            group, _ = self._episodes.group, opening.exception()
            use(self)
            outcomes.append(self._episodes.group is not group)

    monkeypatch.setattr(SecondCore, "use_when_due", at_a_fixed_step)
    monkeypatch.setattr(processes, "is_own_program", True)
    monkeypatch.setattr(schedule, "PROGRESS_SECONDS", 0)
    monkeypatch.setattr(second_core, "cores", lambda: 2)
    for name in "SHORT_RUN", "SLOW_STEP":
        monkeypatch.setattr(second_core, name, 0)
    yield outcomes
    assert set(psutil.Process().children()) <= before


def assert_same_run(first, second):
    def scores(run):
        curve = [row.get("eval/return") for row in read_rows(Path(run.run_dir))]
        return curve, run.best_steps, run.best_return, run.random_return, run.baseline_return

    assert_same_weights(first, second)
    assert scores(first) == scores(second)


class LateLuck(Stroll):
    """Draws from the global generator, but only long after the move."""

    def __init__(self):
        super().__init__(lengths=[120])

    def step(self, action):
        return super().step(action + (random.random() if self.time == 100 else 0))


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("CartPole-v1", {"preset": "c51", "baseline": lambda seen, env: int(seen[2] > 0)}),
        ("LunarLander-v3", {"max_episode_steps": 30}),
        (Gate, {}),
        (LateLuck, {}),
        (Recall, {"memory": True}),
        (Stroll, {"eval_env_args": {"pay": 3}, "frame_stack": 2}),
    ],
)
def test_a_run_that_moves_is_the_same_run(env, settings, moved):
    assert_same_run(train(env, **RUN | settings), train(env, workers=0, **RUN | settings))
    assert moved == [True]


def test_training_then_steps_in_another_process_and_evaluation_here():
    rows = read_rows(Path(train(Stroll, **RUN).run_dir))
    trained, evaluated = (
        [row[name] for row in rows if name in row] for name in ("train/info/pid", "eval/info/pid")
    )
    assert trained[-1] != evaluated[-1] == os.getpid()


class Curriculum(Stroll):
    episodes = 0

    def reset(self, **arguments):
        self.episodes += 1
        self.pay = 1 + (self.episodes > 25)
        return super().reset(**arguments)


class EzCurriculum(EzPickle, Curriculum):
    def __init__(self):
        EzPickle.__init__(self)
        Curriculum.__init__(self)


class SharedCurriculum(Stroll):
    steps = 0

    def __init__(self):
        super().__init__()
        SharedCurriculum.steps = 0

    def step(self, action):
        SharedCurriculum.steps += 1
        return super().step(action * (self.steps < 10**6))


class Lucky(Stroll):
    def step(self, action):
        return super().step(action + random.random())


class ByProcess(Stroll):
    def step(self, action):
        return super().step(action + os.getpid())


class Homebound(Stroll):
    def __init__(self):
        super().__init__()
        if not processes.is_own_program:
            raise OSError("the port is taken")


@pytest.mark.parametrize(
    "env", [Curriculum, EzCurriculum, SharedCurriculum, Lucky, ByProcess, Homebound]
)
def test_an_environment_that_would_go_otherwise_stays(env, moved, caplog):
    assert_same_run(train(env, **RUN), train(env, workers=0, **RUN))
    assert moved == [False] and "workers" not in caplog.text


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (processes, "is_own_program", False),
        (second_core, "cores", lambda: 1),
        (second_core, "has_room_for_twin", lambda: False),
        (second_core, "SLOW_STEP", 1),
    ],
)
def test_no_worker_starts_for_a_python_program_or_where_it_would_not_pay(
    owner, name, value, monkeypatch
):
    monkeypatch.setattr(owner, name, value)
    monkeypatch.setattr("dqn_cli.envs.workers.WorkerGroup", lambda *_: pytest.fail("it started"))
    assert train(Stroll, **RUN).steps == RUN["steps"]


class Stuck(Stroll):
    def __init__(self):
        super().__init__()
        if not processes.is_own_program:
            time.sleep(10**6)


def test_a_worker_that_hangs_as_it_opens_holds_up_nothing(moved):
    assert train(Stuck, **RUN | {"steps": 100}).steps == 100
    assert not moved


def test_a_worker_that_cannot_be_started_is_done_without(monkeypatch):
    def refuse(*_):
        raise OSError("too many open files")

    monkeypatch.setattr(processes, "_python", refuse)
    assert train(Stroll, **RUN).steps == RUN["steps"]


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
