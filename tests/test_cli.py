"""The train command: its help, its messages, its JSON and its exit codes."""

import dataclasses
import json
import logging
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import msgspec
import pytest
from run_helpers import flags, train

from dqn_cli.cli import app, train_display
from dqn_cli.cli.options import flag
from dqn_cli.display.chart import Chart
from dqn_cli.experiments.sweep.plan import make_plan
from dqn_cli.settings import Settings, loading, notation


@pytest.fixture
def call(capfd, monkeypatch):
    """The command in this process: its exit code, standard output and standard error."""
    logger = logging.getLogger("dqn_cli")
    for name in "handlers", "propagate", "level":
        monkeypatch.setattr(logger, name, getattr(logger, name))

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            app(list(arguments), prog_name="dqn")
        return stopped.value.code, *capfd.readouterr()

    return run


def test_the_first_screen_of_help_is_enough_and_the_rest_lists_every_setting(call, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    code, text, _ = call("train", "--help")
    first_screen = "\n".join(text.splitlines()[:24])
    assert code == 0
    for word in "dqn train --env CartPole-v1", "--steps", "--resume", "--run-dir", "--json":
        assert word in first_screen
    assert all(f"  {flag(name)} " in text for name in loading.FIELDS)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "dqn_cli", "train", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert not imported & {"numpy", "gymnasium", "torch", "numba", "tensorboard"}


def test_json_is_alone_on_standard_output_whatever_the_environment_prints(dqn):
    Path("loud.py").write_text(
        "import os, gymnasium\n"
        "def make():\n"
        "    print('from Python'); os.write(1, b'from C')\n"
        "    return gymnasium.make('Blackjack-v1')\n"
    )
    done = dqn("train", "--env", "loud.py:make", "--run-dir", "run", "--json", *flags(steps=201))
    expected = {
        "run_dir": "run",
        "checkpoint": "run/best.safetensors",
        "last_checkpoint": "run/last.safetensors",
        "steps": 204,
        "updates": 26,
        "solved": None,
        "device": "cpu",
        "engine": "compiled",
    }
    assert done.json.items() >= expected.items()
    assert done.json["steps_per_second"] == pytest.approx(204 / done.json["seconds"])
    assert "from C" in done.stderr and "\x1b" not in done.stderr
    assert json.loads(Path("run/run.json").read_text())["result"] == done.json


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Name an environment"),
        ("--env CartPol-v1", "Did you mean CartPole-v1"),
        ("--env missing.py:Env", "There is no file"),
        ("--env Pendulum-v1", "--discretize"),
        ("--env CartPole-v1 --batch-size 3.5", "batch_size cannot be '3.5'"),
        ("--env CartPole-v1 --preset sac", "There is no preset 'sac'"),
        ("--env CartPole-v1 --config missing.yaml", "Cannot read missing.yaml"),
        ("--env CartPole-v1 --env-arg colour", "Expected KEY=VALUE"),
        ("--env CartPole-v1 --env-arg colour=red", "colour"),
        ("--env CartPole-v1 --network mpl", "network cannot be 'mpl'"),
        ("--env CartPole-v1 --init-from missing", "There is no checkpoint missing"),
        ("--env CartPole-v1 --device cuda", "no cuda device"),
        ("--env CartPole-v1 --engine compiled --device cuda", "Use --engine torch"),
        ("--env CartPole-v1 --until-return 5 --eval-every 0", "needs evaluations"),
        ("--env CartPole-v1 --buffer-size 1e12", "Use --buffer-size"),
        ("--env CartPole-v1 --run-dir /dev/null/run", "Cannot write to"),
        ("--env CartPole-v1 --run-dir " + "x" * 300, "Cannot write to"),
        ("--resume missing", "is not a run"),
    ],
    ids=lambda text: text[-30:],
)
def test_bad_input_gets_one_message_and_exit_code_2_and_no_folder(
    call, monkeypatch, words, message
):
    if "cuda" in words:
        monkeypatch.setattr("dqn_cli.engines.torch_device.available_devices", lambda: ["cpu"])
    code, out, said = call("train", *words.split())
    assert (code, out) == (2, "")
    assert said.startswith("Error: ") and said.count("\n") == 1 and message in said
    assert not list(Path().iterdir())


def test_an_unknown_flag_suggests_the_nearest(call):
    code, _, said = call("train", "--env", "CartPole-v1", "--batchsize", "3")
    assert code == 2 and "--batch-size" in said


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train CartPole-v1", "Did you mean dqn train --env CartPole-v1?"),
        ("eval runs/pole", "Did you mean dqn eval --checkpoint runs/pole?"),
        ("train --env CartPole-v1 --lr=1e-3", "Did you mean --learning-rate?"),
        ("sweep --env CartPole-v1 --total-timesteps 9", "Did you mean --steps?"),
        ("eval --checkpoint run --episodes 2.5", "a whole number from 1 to"),
        ("eval --checkpoint run --n-envs 1e4", "from 1 to 4,096"),
        ("exact --env Taxi-v4 --max-steps 0", "a whole number from 1 to"),
    ],
)
def test_a_slip_in_the_command_line_is_told_what_was_meant(call, words, message):
    code, _, said = call(*words.split())
    assert code == 2 and message in said


def test_counts_and_widths_are_read_alike_in_every_command(call):
    assert (
        call("train", "--env=CartPole-v1", "--run-dir=run", *flags(hidden="8x4", steps=120))[0] == 0
    )
    assert loading.read_file(Path("run/config.yaml"))["hidden"] == (8, 4)
    _, out, _ = call("eval", "--checkpoint=run", "--episodes=1e1", "--max-steps=1_000", "--json")
    assert (len(json.loads(out)["returns"]), json.loads(out)["step_cap"]) == (10, 1000)


@pytest.mark.parametrize(
    ("trained", "given", "warned"),
    [
        (None, "dqn", True),
        ("dqn", "default", True),
        ("dqn", "dqn", False),
        (None, "default", False),
    ],
)
def test_a_preset_that_a_runs_config_overrides_is_warned_of(caplog, trained, given, warned):
    Path("c.yaml").write_text(notation.to_yaml(Settings(**loading.gather({"preset": trained}))))
    loading.gather({"preset": given}, "c.yaml")
    make_plan("CartPole-v1", {}, "c.yaml", {"preset": [given]}, 1, None)
    Path("c.yaml").write_text("double: true")
    loading.gather({"preset": given}, "c.yaml")
    assert caplog.text.count("changes nothing") == 2 * warned


def test_flags_reach_the_run(call):
    Path("c.yaml").write_text("env: FrozenLake-v1\ngamma: 0.5\nseed: 1\ndouble: true")
    words = "--config c.yaml --seed 2 --no-double --env-arg is_slippery=false --run-dir run"
    assert call("train", *words.split(), *flags(steps="1.2e2"))[0] == 0
    expected = {"gamma": 0.5, "seed": 2, "double": False, "env_args": {"is_slippery": False}}
    assert loading.read_file(Path("run/config.yaml")).items() >= (expected | {"steps": 120}).items()


@pytest.mark.parametrize("terminal", [False, True])
def test_markup_and_formulas_in_names_stay_text(call, monkeypatch, terminal):
    monkeypatch.setattr(train_display, "is_terminal", lambda: terminal)
    spec = dataclasses.replace(gym.spec("CartPole-v1"))
    monkeypatch.setitem(gym.registry, "=1+1[red]", spec)
    code, _, said = call("train", "--env", "=1+1[red]", "--run-dir", "[/b]=1+1", *flags(steps=200))
    assert code == 0
    assert "=1+1[red]: 4 numbers" in said and "dqn eval --checkpoint '[/b]=1+1'" in said
    assert "=" not in Path("[/b]=1+1/metrics.csv").read_text()
    assert loading.read_file(Path("[/b]=1+1/config.yaml"))["env"] == "=1+1[red]"


def test_control_characters_in_names_are_escaped(call):
    assert "\\x1b[2J is not a run" in call("train", "--resume", "\x1b[2J")[2]


def test_the_curve_runs_from_the_lowest_bar_to_the_highest():
    lines = train_display.curve(Chart([0, 2], [0, 63], {"goal": 60, "random": 0}, 0, 63), 3)
    assert [bars for bars, _ in lines] == ["┄┄╌", "  █", "  █", "  █", " ██", " ██", " ██", "▁╌╌"]
    assert [labels for _, labels in lines] == ["goal 60", *[""] * 6, "random 0"]


def test_a_plain_line_gives_the_speed_of_this_process_and_the_time_left(capfd):
    reports = []
    train("run", steps=120, on_progress=reports.append)
    settings = msgspec.structs.replace(reports[0].settings, steps=50_000)
    lines, rows = train_display.Lines(), [{"step": 1, "eval/return": 12345.6}]
    for steps, seconds in (10_000, 100), (12_000, 104):
        changes = {"steps": steps, "seconds": seconds, "settings": settings, "rows": rows}
        lines.show(dataclasses.replace(reports[0], **changes))
    assert capfd.readouterr().err.splitlines()[-1] == (
        "12,000 of 50,000 steps · 500/s · 0:01:44 · 0:01:16 left · greedy return 12,346 · goal 475"
    )
