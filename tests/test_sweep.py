import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest

import dqn_cli
from dqn_cli import InputError
from dqn_cli.experiments.sweep import sweep
from dqn_cli.experiments.sweep.plan import group_name, make_plan
from dqn_cli.settings import loading
from dqn_cli.settings.grid import Range, read_axes
from dqn_cli.storage import checkpoint
from dqn_cli.storage.run_folder import read_summary

QUICK = {"steps": 400, "learning_starts": 100, "n_envs": 2, "eval_every": 200, "hidden": "8"}
QUICK_FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in QUICK.items()]

# Only training takes 300 steps of one copy, so `fault` spares the check before the sweep.
WALK = """
import os, signal, time
from pathlib import Path
import gymnasium as gym
import numpy as np
from walk_rules import LENGTH

taken = 0

class Walk(gym.Env):
    observation_space = gym.spaces.Box(-9, 9, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, fault="", signs="."):
        self.fault, self.signs = fault, Path(signs)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        global taken
        taken += 1
        if taken >= 300 and self.fault:
            self.go_wrong()
        self.time += 1
        return self.np_random.random(1, np.float32), float(action), self.time == LENGTH, False, {}

    def go_wrong(self):
        if (self.signs / "mended").exists():
            return
        if self.fault == "raise":
            raise ValueError("the [red]walk is over")
        if self.fault == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fault == "crawl":
            (self.signs / f"crawling-{os.getpid()}").write_text(str(os.getppid()))
            time.sleep(0.05)

class Counting(Walk):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + taken / 1000, *rest
"""


def write_walk():
    Path("code").mkdir()
    Path("code/walk.py").write_text(WALK)
    Path("code/walk_rules.py").write_text("LENGTH = 5\n")
    return "code/walk.py:Walk"


def assert_same_weights(one, other):
    ours, theirs = (checkpoint.load(Path(run) / checkpoint.LAST).weights for run in (one, other))
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_array_equal(ours[name], theirs[name])


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*.safetensors")}


def wait_for(condition, process=None):
    deadline = time.monotonic() + 300
    while not (value := condition()):
        assert time.monotonic() < deadline and (process is None or process.poll() is None)
        time.sleep(0.05)
    return value


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("word", "key", "values"),
    [
        ("learning-rate=1e-3, 0.001,1e-4", "learning_rate", [1e-3, 1e-4]),
        ("hidden=64x32,[8, 8],16", "hidden", [[64, 32], [8, 8], [16]]),
        ("double=on,false", "double", [True, False]),
        ("env=ALE/Pong-v5,../a.py:B", "env", ["ALE/Pong-v5", "../a.py:B"]),
        ('env-arg.map=[[1,2],[3]],"a,b",4x4', "env_args.map", [[[1, 2], [3]], "a,b", "4x4"]),
        ("learning_rate=1e-4..1e-2", "learning_rate", Range(1e-4, 1e-2, log=True)),
        ("gamma=0..1", "gamma", Range(0.0, 1.0, log=False)),
        ("n_steps=1..20:linear", "n_steps", Range(1, 20, log=False)),
    ],
)
def test_grid_words(word, key, values):
    assert read_axes([word]) == {key: values}


def test_points_that_spell_alike_get_different_folders():
    values = ["a/b", "c/b", "b", "a b", "a_b", "../b", "x" * 300, "x" * 301]
    names = {group_name({"env_args.map": value}) for value in values}
    assert len(names) == len(values)
    assert all("/" not in name and len(name) < 140 for name in names)
    assert group_name({"gamma": 0.9, "hidden": (8, 8)}) == "gamma=0.9,hidden=8x8"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": ["gama=0.9"]}, "Did you mean gamma"),
        ({"grid": ["gamma=0.9,2"]}, "gamma cannot be 2"),
        ({"grid": ["gamma"]}, "KEY=A,B"),
        ({"grid": ["gamma="]}, "no values"),
        ({"grid": ["gamma=0.9"], "gamma": 0.5}, "both set and in --grid"),
        ({"grid": ["seed=1,2"]}, "--seeds N"),
        ({"grid": ["preset=dqn,nope"]}, "no preset 'nope'"),
        ({"grid": ["head=scalar,quantile"], "loss": "huber"}, "With head=quantile: loss huber"),
        ({"grid": ["env=CartPole-v1,Cartpole-v9"], "env": None}, "no environment"),
        ({"grid": ["env=CartPole-v1,Pendulum-v1"], "env": None}, "With env=Pendulum-v1"),
        ({"grid": ["env_arg.nope=1,2"]}, "nope"),
        ({"eval_env_args": {"nope": 1}}, "nope"),
        ({"grid": ["buffer_size=1000,1e12"]}, "With buffer_size=1000000000000"),
        ({"grid": ["gamma=0.5..0.9"]}, "Add --trials"),
        ({"grid": ["gamma=0.9..0.5"], "trials": 2}, "must rise"),
        ({"grid": ["gamma=0.5..0.9"], "trials": 2, "eval_every": 0}, "eval_every cannot be 0"),
        ({"trials": 2}, "settings to vary"),
        ({"seeds": 0}, "from 1 to"),
        ({"jobs": 0}, "--jobs"),
        ({"env": None}, "Name an environment"),
        ({"env": None, "resume": "."}, "not a sweep"),
    ],
)
def test_bad_input_is_refused_before_any_folder_is_made(options, message):
    with pytest.raises(InputError, match=message):
        sweep(**{"env": "CartPole-v1"} | options)
    assert not list(Path().iterdir())


def test_a_grid_of_environments_matches_lone_runs_and_repeats_nothing(dqn):
    Path("base.yaml").write_text("gamma: 0.9\nworkers: null\n")
    command = ["sweep", "--grid", "env=CartPole-v1,FrozenLake-v1", "--grid", "n-steps=1,3"]
    command += ["--seeds=2", "--seed=7", "--config=base.yaml", *QUICK_FLAGS, "--json"]
    result = dqn(*command).json
    assert [run["name"] for run in result["runs"]] == [
        f"env={env},n_steps={n}/seed-{seed}"
        for env in ("CartPole-v1", "FrozenLake-v1")
        for n in (1, 3)
        for seed in (7, 8)
    ]
    last = result["runs"][-1]["run_dir"]
    alone = dqn_cli.train("FrozenLake-v1", seed=8, n_steps=3, gamma=0.9, **QUICK)
    assert_same_weights(last, alone.run_dir)
    stored = loading.read_file(Path(last, "config.yaml"))
    assert (stored["workers"], stored["threads"]) == (0, 1)

    before = stamps(result["run_dir"])
    again = dqn(*command)
    assert again.json["run_dir"] == result["run_dir"] and "Nothing was left" in again.stderr
    more = sweep(resume=result["run_dir"], seeds=3)
    assert [run.done_before for run in more.runs] == [True, True, False] * 4
    assert before.items() < stamps(result["run_dir"]).items()


def test_a_folder_is_never_shared_with_a_different_sweep():
    def run(**changes):
        return sweep("CartPole-v1", seeds=1, run_dir="s", **QUICK | changes)

    run(grid={"gamma": [0.9]})
    before = stamps("s")
    with pytest.raises(InputError, match="differs in batch_size"):
        run(grid={"gamma": [0.9]}, batch_size=8)
    with pytest.raises(InputError, match="differs in grid"):
        run(grid={"tau": [0.9]})
    with pytest.raises(InputError, match="neither empty nor a sweep"):
        sweep("CartPole-v1", run_dir="s/gamma=0.9/seed-0")
    assert stamps("s") == before


def test_a_run_that_raises_or_dies_stops_no_other_and_is_taken_up_again(dqn):
    command = ["sweep", "--env", write_walk(), "--grid", 'env_arg.fault=raise,die,""', "--seeds=1"]
    command += [*QUICK_FLAGS, "--jobs=1", "--json"]
    done = dqn(*command, code=1)
    raised, died, fine = json.loads(done.stdout)["runs"]
    assert "the [red]walk is over" in raised["error"] and "[red]walk" in done.stderr
    assert died["error"] == "Its process died with signal 9."
    assert fine["error"] is None and fine["steps"] == 400

    Path("mended").touch()
    runs = dqn(*command).json["runs"]
    assert [run["done_before"] for run in runs] == [False, False, True]
    assert_same_weights(died["run_dir"], fine["run_dir"])


def test_state_in_the_users_module_does_not_pass_from_run_to_run(dqn):
    env = write_walk().replace("Walk", "Counting")
    result = sweep(env, seeds=2, jobs=1, **QUICK)
    dqn("train", "--env", env, "--seed=1", "--workers=0", "--run-dir=alone", *QUICK_FLAGS)
    assert_same_weights(result.runs[1].run_dir, "alone")


def test_a_factory_and_an_id_registered_only_here(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Mine-v0", lambda: gym.make("CartPole-v1").unwrapped)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    by_id = sweep("Mine-v0", seeds=1, max_episode_steps=500, **QUICK)
    by_factory = sweep(lambda: gym.make("CartPole-v1"), seeds=1, **QUICK)
    assert_same_weights(by_id.runs[0].run_dir, by_factory.runs[0].run_dir)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_saves_the_runs_and_leaves_no_process(number):
    env, settings = write_walk(), QUICK | {"steps": 3000, "env_args": {"fault": "crawl"}}
    command = [sys.executable, "-m", "dqn_cli", "sweep", "--env", env, *QUICK_FLAGS, "--steps=3000"]
    command += ["--env-arg=fault=crawl", "--seeds=2", "--jobs=1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as process:
        try:
            wait_for(lambda: list(Path().glob("crawling-*")), process)
            workers = psutil.Process(process.pid).children(recursive=True)
            with pytest.raises(InputError, match="in use by another sweep"):
                sweep(env, **settings)
        finally:
            os.killpg(process.pid, number)
        said = process.communicate(timeout=300)[1].decode()
    if number == signal.SIGKILL:
        wait_for(lambda: all(map(is_gone, workers)))
    else:
        assert process.returncode == 128 + number and "dqn sweep --resume" in said
    assert "Traceback" not in said and all(map(is_gone, workers))
    (stopped,) = Path("runs").glob("*/seed-*")
    assert 0 < checkpoint.load(stopped / checkpoint.LAST).about.steps < 3000
    first_row = (stopped / "metrics.csv").read_text().splitlines()[1]

    Path("mended").touch()
    result = sweep(env, seeds=2, **settings)
    assert result.failed == 0 and read_summary(stopped)["result"]["steps"] == 3000
    assert (stopped / "metrics.csv").read_text().splitlines()[1] == first_row  # with its seconds
    assert_same_weights(stopped, dqn_cli.train(env, workers=0, **settings).run_dir)


def test_a_sweep_of_format_1_goes_on_without_what_came_later():
    sweep("CartPole-v1", seeds=1, steps=16, run_dir="s")
    plan = json.loads(Path("s/sweep.json").read_text())
    del plan["version"]
    Path("s/sweep.json").write_text(json.dumps(plan))
    sweep("CartPole-v1", seeds=2, steps=16, run_dir="s")
    readings = [dqn_cli.load(f"s/seed-{seed}").settings.read_actions for seed in range(2)]
    assert readings == ["auto", "joint"]


def test_a_config_file_of_format_1_makes_the_sweep_that_it_made_then(request):
    file = request.path.parent / "formats/v1/config.yaml"
    plan = make_plan(None, {}, file, (), 1, None)
    assert "read_actions" not in plan.identity()
    assert plan.runs({}, "")["seed-0"]["read_actions"] == "joint"
