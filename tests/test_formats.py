"""Runs that each released format version wrote must open, evaluate and resume.

A version's folder is made once, before its release, and never again. From the repository's root:

    rm -rf tests/formats/v2 && dqn train --env CartPole-v1 --run-dir tests/formats/v2 \
        --steps 3000 --hidden 16 --n-envs 2 --buffer-size 500 --learning-starts 200 \
        --eval-every 1000 --prioritized && rm tests/formats/v2/{.lock,events.*}
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from run_helpers import untimed

import dqn_cli
from dqn_cli.settings import Settings
from dqn_cli.storage import tensor_file
from dqn_cli.storage.logs import MetricsLog, read_rows
from dqn_cli.training.lifecycle import open_run
from dqn_cli.training.loop import loop


@pytest.fixture(params=range(1, tensor_file.VERSION + 1))
def run(request):
    return Path(shutil.copytree(Path(__file__).parent / f"formats/v{request.param}", "run"))


def test_a_stored_checkpoint_has_the_values_that_the_docs_describe(run):
    file, state = run / "best.safetensors", np.array([0.1, -0.2, 0.05, 0.3])
    w = safetensors.numpy.load_file(file)
    unit = tensor_file.load(file, "checkpoint")[1]["unit"]
    hidden = w["layers.0.weight"] @ ((state - w["shift"]) * w["scale"]) + w["layers.0.bias"]
    hidden = np.maximum((hidden - hidden.mean()) / np.sqrt(hidden.var() + 1e-5), 0)
    *advantages, value = w["layers.1.weight"] @ hidden + w["layers.1.bias"]
    expected = unit * (value + np.array(advantages) - np.mean(advantages))
    np.testing.assert_allclose(dqn_cli.load(file).q_values(state), expected, rtol=1e-3)


def test_a_stored_checkpoint_evaluates(run):
    assert dqn_cli.evaluate(dqn_cli.load(run), episodes=3).mean >= 8


def test_a_stored_run_resumes(run):
    before = json.loads((run / "run.json").read_text())["result"]
    result = dqn_cli.train(resume=run, steps=3500)
    assert result.steps == 3500
    assert before["updates"] < result.updates < 1.25 * before["updates"]
    assert [row["step"] for row in read_rows(run)][-2:] == [3000, 3500]


def test_a_stored_run_goes_on_where_every_copy_begins_an_episode(run):
    with open_run(None, None, {"steps": 3500}, None, None, run, []) as opened:
        opened.agent.replay.end_episodes(range(opened.settings.n_envs))
        assert loop(opened).steps == 3500


@pytest.mark.parametrize("damaged", [False, True])
def test_the_curve_of_a_stored_run_is_kept_even_if_its_table_is_damaged(run, damaged):
    rows = read_rows(run)
    MetricsLog(lambda: run, Settings(), rows.copy()).close()  # the event file that it once had
    if damaged:
        (run / "metrics.csv").write_text("step;seconds\n1;2\n")
    dqn_cli.train(resume=run, steps=3500)
    assert untimed(read_rows(run))[: len(rows)] == [*map(pytest.approx, untimed(rows))]


def test_a_stored_run_that_has_finished_keeps_its_result_and_is_compared(run):
    before = json.loads((run / "run.json").read_text())["result"]
    assert dqn_cli.train(resume=run).best_return == before["best_return"]
    assert dqn_cli.compare(run, score="best").groups[0].iqm == before["best_return"]
