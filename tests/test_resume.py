"""A resumed run equals an unbroken one, whatever stopped it."""

import errno
import os
import shutil
import signal
import threading
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import safetensors.numpy
from msgspec.structs import replace
from run_helpers import Killed, Walk, assert_same_weights, faulty, kill, train, untimed, weights

import dqn_cli
from dqn_cli import InputError, RunError
from dqn_cli.errors import Interrupted
from dqn_cli.settings import loading
from dqn_cli.storage import checkpoint, run_folder, segments, tensor_file
from dqn_cli.storage.logs import read_rows
from dqn_cli.training import run, schedule
from dqn_cli.training.validation.validator import Validator


def fail():
    raise ValueError("the simulator broke")


def pictures():
    def draw(observation):
        return np.full((36, 36), abs(observation[0]) * 40, np.uint8)

    space = gym.spaces.Box(0, 255, (36, 36), np.uint8)
    return gym.wrappers.TransformObservation(Walk(), draw, space)


CASES = {
    "default": ("CartPole-v1", {}),
    "torch": ("CartPole-v1", {"engine": "torch"}),
    **{name: (Walk, {"preset": name}) for name in sorted(loading.presets())},
    "masked stacks": (Walk, {"frame_stack": 3, "n_envs": 3, "prioritized": True}),
    "masked stacks on torch": (Walk, {"frame_stack": 3, "engine": "torch", "head": "quantile"}),
    "discrete": ("FrozenLake-v1", {"frame_stack": 2, "tau": 0.5}),
    "discrete, hard sync": ("Taxi-v4", {"max_episode_steps": 20}),
    "discrete on torch": ("Blackjack-v1", {"engine": "torch"}),
    "memory": (Walk, {"memory": True}),
    "memory in stacks": ("FrozenLake-v1", {"memory": True, "frame_stack": 2, "engine": "torch"}),
    "one instance": (Walk, {"one_instance": True}),
    "pictures": (pictures, {"frame_stack": 2, "train_freq": 50, "eval_every": 0, "threads": 1}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_resumed_run_has_the_weights_of_an_unbroken_one(case):
    env, settings = CASES[case]
    whole = train("whole", env, steps=700, **settings)
    train("parts", env, steps=50, **settings)  # before the first update
    for steps in (200, 450, 700):  # at an evaluation, and after the ring has wrapped
        parts = dqn_cli.train(env, resume="parts", steps=steps)
    assert_same_weights("whole", "parts")
    assert (parts.updates, parts.target_syncs) == (whole.updates, whole.target_syncs)
    assert whole.updates > 0


def test_saving_changes_nothing_and_leaves_old_segments_alone(monkeypatch):
    monkeypatch.setattr(segments, "SEGMENT_BYTES", 1000)  # about ten segments to the ring
    monkeypatch.setattr(
        schedule, "PROGRESS_SECONDS", 0
    )  # and most of them written in the background
    train("never", steps=1500, prioritized=True, checkpoint_every=0)
    train("often", steps=900, prioritized=True, checkpoint_every=70)
    before = {path: path.stat().st_ino for path in Path("often/resume").glob("replay-*")}
    dqn_cli.train(resume="often", steps=960)
    assert sum(path.exists() and path.stat().st_ino == n for path, n in before.items()) >= 5
    dqn_cli.train(resume="often", steps=1500)
    assert_same_weights("never", "often")
    assert len(list(Path("often/resume").iterdir())) <= 14


@pytest.mark.parametrize("overtaken", [False, True])
def test_a_segment_written_in_the_background_counts_unless_the_ring_overtook_it(
    monkeypatch, overtaken
):
    def add(count):
        for _ in range(count):
            latest = replay.observations[""][(replay.written - 1) % 100]
            replay.add(latest, 0, replay.written, replay.written, False, False)

    def slow_save(path, *rest):
        assert go.wait(60)
        written.append(path.name)
        save(path, *rest)

    save, go, written = tensor_file.save, threading.Event(), []
    monkeypatch.setattr(tensor_file, "save", slow_save)
    replay, copy = (dqn_cli.ReplayBuffer(100, gym.spaces.Discrete(1000)) for _ in range(2))
    ten_slots = sum(column.nbytes for column in replay.read(0, 10).values())
    monkeypatch.setattr(segments, "SEGMENT_BYTES", ten_slots)
    with closing(segments.Segments(lambda: Path("resume"))) as store:
        add(34)
        store.write_ahead(replay)  # slots 20 to 30
        add(90 if overtaken else 10)
        go.set()
        store.keep_only(store.write_rest(replay))
        store.load(copy, {})
    assert written.count("replay-20-30.safetensors") == 1
    assert ((25, 30) if overtaken else (20, 30)) in store.listed
    np.testing.assert_equal(copy.read(0, 100), replay.read(0, 100))


def test_a_short_run_leaves_no_empty_replay_on_disk():
    train("run", steps=200, buffer_size=5_000_000)
    assert sum(path.stat().st_size for path in Path("run").rglob("*")) < 100_000


def test_a_run_saves_by_the_clock(monkeypatch):
    monkeypatch.setattr(schedule, "SAVE_SECONDS", 0)
    with pytest.raises(Killed):
        train("run", faulty(50, kill), steps=600)
    assert Path("run/resume/state.safetensors").exists()


@pytest.mark.parametrize("at", [6, 150, 210, 555], ids=["first", "early", "evaluating", "late"])
@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (fail, RunError),
        (kill, Killed),
        (lambda: signal.raise_signal(signal.SIGINT), Interrupted),
    ],
    ids=["exception", "kill", "signal"],
)
def test_a_run_stopped_anywhere_ends_like_an_unbroken_one(at, fault, error):
    whole = train("whole", Walk, steps=700, checkpoint_every=300)
    with pytest.raises(error):
        train("parts", faulty(at, fault), steps=700, checkpoint_every=300)
    parts = dqn_cli.train(Walk, resume="parts")
    assert_same_weights("whole", "parts", "last")
    assert_same_weights("whole", "parts", "best")
    assert (parts.best_return, parts.best_steps) == (whole.best_return, whole.best_steps)
    assert untimed(read_rows(Path("whole"))) == untimed(read_rows(Path("parts")))


@pytest.mark.parametrize(
    ("owner", "name"), [(checkpoint.Checkpoint, "save"), (Validator, "validate"), (run, "Result")]
)
def test_a_kill_during_the_finish_loses_nothing(monkeypatch, owner, name):
    train("whole", steps=300, eval_every=1000)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(owner, name, kill)
        train("parts", steps=300, eval_every=1000)
    dqn_cli.train(resume="parts")
    assert_same_weights("whole", "parts", "last")
    assert_same_weights("whole", "parts", "best")
    assert [row["step"] for row in read_rows(Path("parts"))] == [300]


def test_a_failed_final_evaluation_loses_nothing():
    whole = train("whole", Walk, steps=300, eval_every=1000)
    with pytest.raises(RunError, match="the simulator broke") as caught:
        train("parts", faulty(310, fail), steps=300, eval_every=1000)
    assert caught.value.__notes__[0] == "Saved at step 300."
    np.testing.assert_equal(weights("parts"), weights(whole.last_checkpoint))
    assert dqn_cli.train(Walk, resume="parts").best_return == whole.best_return


def paying(reward):
    """One-step episodes that pay `reward[0]`, so that a test decides what an evaluation finds."""

    class Paying(Walk):
        def step(self, action):
            return self._show()[0], reward[0], True, False, self._show()[1]

    return Paying


def test_a_best_from_after_the_last_save_stays_until_it_is_beaten():
    reward = [1.0]
    train("run", paying(reward), steps=200)
    reward[0] = 5.0
    dqn_cli.train(paying(reward), resume="run", steps=300)  # its last evaluation follows its save
    reward[0] = 2.0  # better than the best that the saved state knows of
    result = dqn_cli.train(paying(reward), resume="run", steps=700)
    assert (result.best_return, result.best_steps) == (2, 300)  # as it measures now
    assert checkpoint.load("run").about.steps == 300
    reward[0] = 6.0
    result = dqn_cli.train(paying(reward), resume="run", steps=800)
    assert (result.best_return, checkpoint.load("run").about.steps) == (6, 800)


@pytest.mark.parametrize("file", ["replay", "state", "last"])
def test_a_full_disk_leaves_the_previous_save_whole(monkeypatch, file):
    train("whole", steps=900)
    train("parts", steps=500)
    save_file = safetensors.numpy.save_file

    def half_written(arrays, path, header):
        save_file(arrays, path, header)
        if path.name.startswith(f".{file}"):
            os.truncate(path, 100)
            raise safetensors.SafetensorError("I/O error: No space left on device (os error 28)")

    with monkeypatch.context() as patch, pytest.raises(RunError, match="No space left") as caught:
        patch.setattr(safetensors.numpy, "save_file", half_written)
        dqn_cli.train(resume="parts", steps=900, checkpoint_every=100)
    assert caught.value.__notes__ == ["Resume with: dqn train --resume parts"]
    assert checkpoint.load("parts/last.safetensors").about.steps == 500
    assert not list(Path("parts").rglob("*.tmp"))
    dqn_cli.train(resume="parts")
    assert_same_weights("whole", "parts")


def test_a_disk_that_is_full_from_the_start_is_reported(monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RunError, match="Cannot write to run: No space left"):
        train("run", steps=200)


def test_a_finished_run_says_that_nothing_is_left_and_changes_no_file(caplog):
    first = train("old", steps=300)
    Path("old").rename("run")
    before = {path: path.read_bytes() for path in Path("run").rglob("*.*")}
    for limit in {}, {"steps": 300}, {"steps": 100}:
        caplog.clear()
        again = dqn_cli.train(resume="run", **limit)
        assert "Nothing is left" in caplog.text
        assert (again.steps, again.best_return) == (300, first.best_return)
        assert again.checkpoint == "run/best.safetensors"
    assert before == {path: path.read_bytes() for path in Path("run").rglob("*.*")}


def test_epsilon_does_not_jump_when_a_run_is_extended():
    train("run", steps=200, preset="dqn", exploration_final_eps=0.2)
    dqn_cli.train(resume="run", steps=600)
    epsilon = {row["step"]: row["train/epsilon"] for row in read_rows(Path("run"))}
    assert epsilon == pytest.approx({200: 0.8, 400: 0.4, 600: 0.2})


def test_a_new_limit_replaces_the_one_that_ended_the_run():
    env = paying([1.0])
    assert train("run", env, until_return=0.5).stopped_by == "solved"
    assert dqn_cli.train(env, resume="run", steps=600).steps == 600
    assert dqn_cli.train(paying([3.0]), resume="run", until_return=2).steps == 800


def test_an_environment_that_ignores_its_seed_restarts_its_episodes(caplog):
    class Unseeded(Walk):
        def reset(self, seed=None, options=None):
            return super().reset()

    train("run", Unseeded, steps=300)
    assert dqn_cli.train(Unseeded, resume="run", steps=600).steps == 600
    assert "4 of 4 episodes could not be brought back" in caplog.text


def test_a_run_saved_on_a_gpu_evaluates_and_resumes_without_one(monkeypatch, caplog):
    monkeypatch.setattr("dqn_cli.engines.torch_device.available_devices", lambda: ["cpu"])
    train("run", steps=300, engine="torch")
    file = Path("run/config.yaml")
    file.write_text(file.read_text().replace('device: "cpu"', 'device: "cuda"'))
    saved = checkpoint.load("run")
    on_cuda = replace(saved.about, settings=replace(saved.about.settings, device="cuda"))
    saved._replace(about=on_cuda).save(Path("run/best.safetensors"))
    assert dqn_cli.load("run").act(np.zeros(4)) in (0, 1)
    result = dqn_cli.train(resume="run", steps=500)
    assert (result.device, result.engine, result.updates) == ("cpu", "compiled", 100)
    assert "no cuda device" in caplog.text


def test_runs_started_in_the_same_second_get_a_folder_each(monkeypatch):
    monkeypatch.setattr(run_folder.time, "strftime", lambda pattern: "noon")
    folders = [train(None, steps=120).run_dir for _ in range(2)]
    assert folders == ["runs/CartPole-v1_noon", "runs/CartPole-v1_noon_2"]


def test_a_run_never_overwrites_another_or_a_folder_of_files():
    train("run", steps=120)
    with pytest.raises(InputError, match="already holds a run"):
        train("run", steps=120)
    with pytest.raises(InputError, match="not an empty folder"):
        train(".", steps=120)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gamma": 0.5}, "keeps its gamma"),
        ({"run_dir": "other"}, "keeps its folder"),
        ({"env": "Acrobot-v1"}, "spaces differ"),
        ({"env": "CartPole-v0"}, "was trained on CartPole-v1"),
        ({"resume": "nowhere"}, "is not a run"),
    ],
)
def test_a_resume_refuses_what_would_make_it_another_run(change, message):
    train("run", steps=120)
    before = Path("run/config.yaml").read_text()
    with pytest.raises(InputError, match=message):
        dqn_cli.train(**{"resume": "run", "steps": 300} | change)
    assert Path("run/config.yaml").read_text() == before


def test_a_resume_notices_an_edited_config_and_a_removed_state():
    train("run", steps=120)
    file = Path("run/config.yaml")
    file.write_text(file.read_text().replace("buffer_size: 300", "buffer_size: 400"))
    with pytest.raises(InputError, match="trained with buffer_size: 300"):
        dqn_cli.train(resume="run", steps=300)
    shutil.rmtree("run/resume")
    with pytest.raises(InputError, match="has been removed"):
        dqn_cli.train(resume="run", steps=300)
    assert checkpoint.load("run").about.steps == 120


@pytest.mark.parametrize("n_envs", [1, 3])
def test_target_syncs_are_counted_in_steps(n_envs):
    settings = {"target_update_interval": 501, "train_freq": 10, "eval_every": 0}
    result = train("run", steps=6000, n_envs=n_envs, **settings)
    assert (result.target_syncs, result.updates) == (11, 590)


@pytest.mark.parametrize(("steps", "updates"), [(50, 0), (100, 0), (101, 1)])
def test_a_run_that_learns_nothing_says_so(caplog, steps, updates):
    assert train("run", steps=steps).updates == updates
    assert ("will learn nothing" in caplog.text) == (updates == 0)
