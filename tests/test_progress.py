"""`on_progress`, and a run in a notebook."""

import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
from run_helpers import Walk, assert_same_weights, train

import dqn_cli
from dqn_cli.storage.logs import read_rows


@pytest.fixture(autouse=True)
def report_at_every_step(monkeypatch):
    monkeypatch.setattr("dqn_cli.training.schedule.PROGRESS_SECONDS", 0)


def test_each_row_comes_once_and_a_resume_brings_only_its_own():
    steps = []

    def note(progress, rows):
        assert rows == progress.new_rows == progress.rows[len(progress.rows) - len(rows) :]
        steps.extend(row["step"] for row in rows)

    train("run", Walk, steps=500, on_progress=note)
    assert steps == [row["step"] for row in read_rows(Path("run"))] == [200, 400, 500]
    dqn_cli.train(Walk, resume="run", steps=800, on_progress=note)
    assert steps[3:] == [600, 800]


def test_true_stops_a_run_with_a_result_and_it_resumes_exactly():
    result = train("run", Walk, steps=900, on_progress=lambda x: np.int64(x.steps) >= 300)
    assert (result.stopped_by, result.steps) == ("on_progress", 300) and result.best_episodes
    assert dqn_cli.train(Walk, resume="run").steps == 900
    train("whole", Walk, steps=900)
    assert_same_weights("run", "whole")


@pytest.mark.parametrize("answer", [1, "logged", [True]])
def test_what_a_logger_returns_does_not(answer):
    assert train("run", Walk, steps=200, on_progress=lambda x: answer).stopped_by == "steps"


CELL = """
import gymnasium as gym, dqn_cli
class Pole(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))
Pole.__name__ = "a<b>$x$"
seed = globals().get("seed", 0) + 1
result = dqn_cli.train(Pole, run_dir="run", steps=3000, seed=seed, baseline=lambda seen, env: 0)
"""


def test_a_cell_shows_one_live_output_and_can_be_run_twice(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    monkeypatch.setenv("IPYTHONDIR", str(Path("ipython").resolve()))
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL) for _ in range(2)])
    nbclient.execute(notebook)
    for cell in notebook.cells:
        (shown,) = [output.data for output in cell.outputs if output.output_type == "display_data"]
        page = shown["text/html"]
        assert "<svg" in page and ">random " in page and ">your rule " in page
        assert "Finished after 3,008 steps" in page and "a&lt;b&gt;$x$" in page
    assert "run_earlier" in notebook.cells[1].outputs[0].text
    assert [dqn_cli.load(name).settings.seed for name in ("run_earlier", "run")] == [1, 2]
