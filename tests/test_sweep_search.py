import json
from pathlib import Path

import numpy as np
import pytest
from test_sweep import QUICK, QUICK_FLAGS, assert_same_weights, stamps, write_walk

import dqn_cli
from dqn_cli import InputError
from dqn_cli.experiments.sweep import sweep
from dqn_cli.storage.logs import read_rows

pytest.importorskip("optuna")

SPACE = {"learning_rate": "1e-4..1e-1", "n_steps": "1..3", "hidden": [(8,), (4, 4)]}


def search(**options):
    settings = {name: value for name, value in QUICK.items() if name != "hidden"}
    return sweep("CartPole-v1", **{"grid": SPACE, "seeds": 2, "jobs": 1} | settings | options)


def test_the_winner_has_the_best_score_and_its_file_repeats_it():
    result = search(trials=10)  # past the random start
    assert len(result.runs) == 20 and result.failed == 0
    for trial in result.trials:
        assert 1e-4 <= trial["settings"]["learning_rate"] <= 1e-1
        assert trial["settings"]["n_steps"] in (1, 2, 3)
        averages = []
        for run in Path(result.run_dir, trial["folder"]).iterdir():
            at_200, at_400 = (row["eval/return"] for row in read_rows(run) if "eval/return" in row)
            averages.append((at_200 + (at_200 + at_400) / 2) / 2)
        assert trial["score"] == pytest.approx(np.mean(averages))
    assert result.best["score"] == max(trial["score"] for trial in result.trials)
    again = dqn_cli.train(config=result.best_config)
    assert_same_weights(again.run_dir, Path(result.run_dir, result.best["folder"], "seed-0"))


def test_a_stopped_search_goes_on_to_the_trials_of_an_unbroken_one():
    def stop(progress):
        if len(progress.ended) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        search(trials=3, run_dir="s", on_progress=stop)
    before = stamps("s/trial-0")
    resumed = search(trials=3, run_dir="s")
    assert [run.done_before for run in resumed.runs[:3]] == [True] * 3
    assert stamps("s/trial-0") == before
    assert resumed.trials == search(trials=3).trials
    assert len({trial["settings"]["learning_rate"] for trial in resumed.trials}) == 3
    with pytest.raises(InputError, match="differs in seeds"):
        search(trials=3, run_dir="s", seeds=3)


def test_failed_trials_lose_and_repeated_ones_share_their_runs(dqn):
    grid = 'env_arg.fault=raise,""'
    command = ["sweep", "--env", write_walk(), "--grid", grid, "--trials=8", "--seeds=1", "--json"]
    result = dqn(*command, *QUICK_FLAGS).json
    assert (len(result["trials"]), len(result["runs"]), result["failed"]) == (8, 2, 1)
    assert result["best"]["settings"] == {"env_args.fault": ""}
    assert json.loads(Path(result["run_dir"], "trials.json").read_text()) == result["trials"]


def test_without_steps_a_run_stops_at_its_goal_and_keeps_that_return():
    result = sweep("CartPole-v1", grid={"gamma": "0.98..0.99"}, trials=1, seeds=1, until_return=30)
    (run,) = result.runs
    assert run.solved and run.steps < 100_000
    points = [
        (r["step"], r["eval/return"]) for r in read_rows(Path(run.run_dir)) if "eval/return" in r
    ]
    heights = np.interp(np.arange(100_000) + 0.5, *zip(*points, strict=True))
    assert result.best["score"] == pytest.approx(heights.mean())
    assert "steps" not in Path(result.best_config).read_text()
