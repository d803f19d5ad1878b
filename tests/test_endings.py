"""Whatever ends a run or happens to its folder, its state is saved and the true cause named."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from run_helpers import Walk, assert_same_weights, faulty, train, untimed

import dqn_cli
from dqn_cli import InputError, RunError
from dqn_cli.storage import checkpoint, logs
from dqn_cli.storage.events import read_events
from dqn_cli.storage.logs import read_rows
from dqn_cli.training import schedule


def assert_like_unbroken(folder, steps=700):
    """It resumes to the weights and the metrics of a run to which nothing happened."""
    dqn_cli.train(Walk, resume=folder, steps=steps)
    train("whole", Walk, steps=steps)
    assert_same_weights("whole", folder)
    assert untimed(read_rows(Path(folder))) == untimed(read_rows(Path("whole")))
    assert len(read_events(Path(folder))) == len(read_rows(Path("whole")))


def spoiled(**changes):
    """Makes `Walk`s whose steps give these values, from the 350th that any of them takes."""
    steps = iter(range(10**9))

    class Spoiled(Walk):
        def step(self, action):
            names = "observation", "reward", "terminated", "truncated", "info"
            result = dict(zip(names, super().step(action), strict=True))
            return tuple((result | changes if next(steps) >= 350 else result).values())

    return Spoiled


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (lambda: faulty(350, sys.exit), "The environment called sys.exit"),
        (lambda: spoiled(info=None), r"At step \d+, info is None, and must be a dict"),
        (lambda: spoiled(reward=1e39), r"the reward 1e\+39 is too large for float32"),
    ],
)
def test_a_fault_of_the_environment_is_named_and_the_run_saved(env, message):
    with pytest.raises(RunError, match=message) as caught:
        train("run", env(), steps=700)
    assert caught.value.__notes__[0].startswith("Saved at step")
    assert_like_unbroken("run")


@pytest.mark.parametrize("fault", [OSError("the user's own"), SystemExit(0), KeyboardInterrupt()])
def test_what_on_progress_raises_comes_out_as_it_is_and_the_run_is_saved(monkeypatch, fault):
    def watch(progress):
        if progress.steps == 300:
            raise fault

    monkeypatch.setattr(schedule, "PROGRESS_SECONDS", 0)
    with pytest.raises(type(fault)) as caught:
        train("run", Walk, steps=700, on_progress=watch)
    assert caught.value is fault and "Saved at step 300." in fault.__notes__
    assert_like_unbroken("run")


def test_a_state_that_is_half_changed_is_not_saved(monkeypatch):
    train("run", Walk, steps=300)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("dqn_cli.agent.exploration.Explorer.observe", lambda *_: 1 / 0)
        dqn_cli.train(Walk, resume="run", steps=700)
    assert_like_unbroken("run")


def test_a_huge_reward_is_not_blamed_on_the_learning_rate():
    with pytest.raises(RunError, match=r"A reward of size 1e\+30 overflowed it"):
        train("run", spoiled(reward=1e30), steps=5000, scale_values=False)


def test_a_fault_in_close_is_a_notice(caplog):
    class Stuck(Walk):
        def close(self):
            raise ValueError("the door is stuck")

    assert dqn_cli.evaluate(train("run", Stuck, steps=120).checkpoint, Stuck, episodes=2).returns
    assert "close() raised ValueError('the door is stuck')" in caplog.text


def test_a_renamed_run_leaves_the_run_that_took_its_name_alone():
    def swap():
        Path("run").rename("moved")
        train("run", steps=120)
        others.update({path: path.read_bytes() for path in Path("run").rglob("*.*")})

    others = {}
    result = train("run", faulty(350, swap), steps=500)
    assert others == {path: path.read_bytes() for path in Path("run").rglob("*.*")}
    assert result.run_dir == str(Path("moved").resolve())
    assert_like_unbroken("moved")


@pytest.mark.parametrize(
    ("harm", "place"),
    [
        (lambda: shutil.rmtree("runs"), "runs/a_rescued"),
        (lambda: shutil.rmtree("runs/a/resume"), "runs/a"),
        (lambda: [path.unlink() for path in Path("runs/a").glob("[!.]*.*")], "runs/a"),
    ],
)
def test_a_run_whose_files_are_deleted_writes_them_again(harm, place):
    result = train("runs/a", faulty(450, harm), steps=500, checkpoint_every=100)
    assert Path(result.run_dir).samefile(place)
    assert checkpoint.load(result.checkpoint).about.steps == result.best_steps
    assert_like_unbroken(place)


def test_an_environment_may_change_the_working_directory(tmp_path):
    Path("elsewhere").mkdir()
    Path("own.py").write_text(
        "import os, run_helpers\n"
        "def make():\n"
        f"    os.chdir({str(tmp_path / 'elsewhere')!r})\n"
        "    return run_helpers.Walk()\n"
    )
    result = train(None, "own.py:make", steps=300)
    assert Path(result.checkpoint).parents[1] == tmp_path / "runs"
    assert not list(Path().iterdir())


def test_a_table_that_cannot_be_written_for_a_while_does_not_end_the_run(monkeypatch, caplog):
    def locked(self, folder, written):
        if len(self.rows) < 3:
            raise PermissionError(13, "It is open in a spreadsheet")
        write(self, folder, written)

    write = logs.MetricsLog._write_csv
    monkeypatch.setattr(logs.MetricsLog, "_write_csv", locked)
    train("run", Walk, steps=700)
    assert caplog.text.count("open in a spreadsheet") == 1
    assert [row["step"] for row in read_rows(Path("run"))] == [200, 400, 600, 700]


@pytest.mark.parametrize(
    "damage", [os.remove, lambda path: path.write_text("step;my notes\n1;2\n")]
)
def test_a_resume_restores_a_damaged_table_and_leaves_the_users_files_alone(damage):
    train("run", Walk, steps=450)
    damage(Path("run/metrics.csv"))
    own = Path("run/events.out.tfevents.1700000000.laptop.123.0")
    own.write_bytes(b"mine")
    assert_like_unbroken("run")
    assert own.read_bytes() == b"mine"
    kept = [path.read_text() for path in Path("run").glob("*.damaged")]
    assert kept == ([] if damage is os.remove else ["step;my notes\n1;2\n"])


def test_a_run_that_never_saved_says_that_it_starts_again(caplog):
    train("run", Walk, steps=300)
    shutil.rmtree("run/resume")
    Path("run/last.safetensors").unlink()
    assert_like_unbroken("run")
    assert "before its first save, so it starts from step 0" in caplog.text


def test_a_mistyped_best_by_is_saved_and_can_be_mended():
    class Costly(Walk):
        def step(self, action):
            *result, info = super().step(action)
            return *result, info | {"cost": action}

    with pytest.raises(InputError, match="Did you mean cost") as caught:
        train("run", Costly, steps=700, best_by="-cots")
    assert caught.value.__notes__[0] == "Saved at step 200."
    result = dqn_cli.train(Costly, resume="run", best_by="-cost")
    assert set(checkpoint.load(result.checkpoint).about.trial["scores"]) <= {0, -1, -2}


class Clock:
    """Time that passes only in an environment's steps, a millisecond each."""

    def __init__(self, monkeypatch):
        self.now = 0.0
        monkeypatch.setattr("time.monotonic", lambda: self.now)

    def make(self):
        env = Walk()

        def step(action, step=env.step):
            self.now += 1e-3
            return step(action)

        env.step = step
        return env


def test_a_time_limit_stops_in_time_with_a_result_and_changes_no_weight(monkeypatch):
    env = Clock(monkeypatch).make
    first = train("run", env, time_limit="2s", patience=1)
    assert first.stopped_by == "time" and 1.5 < first.seconds <= 2
    assert first.best_episodes >= 4 and read_rows(Path("run"))[-1]["eval/episodes"] >= 4
    second = dqn_cli.train(env, resume="run", time_limit=1)
    assert second.stopped_by == "time" and 0.5 < second.seconds - first.seconds <= 1
    assert_like_unbroken("run", steps=second.steps + 2000)  # which lifts the time limit


def test_a_solved_run_ends_before_its_time_limit():
    assert train("run", Walk, time_limit="1h", until_return=-100).stopped_by == "solved"


def test_a_time_limit_holds_where_an_episode_outlasts_it(monkeypatch, caplog):
    class Endless(Walk):
        def step(self, action):
            clock.now += 1e-3
            return self._show()[0], 0.0, False, False, {}

    clock = Clock(monkeypatch)
    result = train("run", Endless, time_limit=1)
    assert (result.stopped_by, result.best_return) == ("time", None) and result.seconds <= 1
    assert "no time to test" in caplog.text
    assert np.isfinite(dqn_cli.load("run").q_values([0, 0])).all()


def test_a_time_limit_leaves_time_for_slow_episodes_before_any_has_been_timed(monkeypatch):
    result = train("run", Clock(monkeypatch).make, time_limit=0.5, eval_every=10**6)
    assert result.best_episodes >= 4 and result.seconds <= 0.5


@pytest.mark.parametrize("limit", [0.5, 0.52, 0.54, 0.56])
def test_a_validation_that_the_time_limit_cuts_spoils_no_episode(monkeypatch, limit):
    alone = {"one_instance": True, "eval_every": 60}
    train("run", Clock(monkeypatch).make, time_limit=limit, **alone)
    dqn_cli.train(Walk, resume="run", steps=600)
    train("whole", Walk, steps=600, **alone)
    assert_same_weights("whole", "run")


def test_a_folder_that_is_deleted_during_the_last_episodes_is_written_again():
    result = train("run", faulty(310, lambda: shutil.rmtree("run")), steps=300, eval_every=1000)
    assert checkpoint.load(result.last_checkpoint).about.steps == 300
    assert dqn_cli.train(Walk, resume=result.run_dir, steps=400).updates == 75


def test_a_limit_that_is_raised_in_the_config_file_extends_a_run():
    train("run", steps=200)
    file = Path("run/config.yaml")
    file.write_text(file.read_text().replace("\nsteps: 200", "\nsteps: 400"))
    assert dqn_cli.train(resume="run").steps == 400
