"""Runs that each released format version wrote must open, evaluate and resume.

A version's folder is made once, before its release, and never again. From the repository's root:

    rm -rf tests/formats/v1 && dqn train --env CartPole-v1 --run-dir tests/formats/v1 \
        --steps 3000 --hidden 16 --n-envs 2 --buffer-size 500 --learning-starts 200 \
        --eval-every 1000 --prioritized && rm tests/formats/v1/{.lock,events.*}
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import dqn_cli
from dqn_cli.storage import tensor_file
from dqn_cli.storage.metrics import read_rows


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
