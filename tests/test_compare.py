import functools
import itertools
import json
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import dqn_cli
from dqn_cli import InputError
from dqn_cli.envs.fingerprint import fingerprint
from dqn_cli.experiments.compare import compare
from dqn_cli.experiments.estimates import chance_of_beating, interval, iqm, p_value
from dqn_cli.settings import Settings, loading, notation
from dqn_cli.training.validation.statistics import FEWEST_TO_SOLVE


def write_run(folder, returns, episodes=FEWEST_TO_SOLVE, goal=10, finished=True, **settings):
    """A run that is evaluated every 100 steps, which take 2 seconds."""
    folder = Path(folder)
    folder.mkdir(parents=True)
    chosen = loading.gather({"env": "Toy-v0"} | settings)
    (folder / "config.yaml").write_text(notation.to_yaml(Settings(**chosen)))
    rows = [f"{100 * n},{2 * n},{value},{episodes}\n" for n, value in enumerate(returns, 1)]
    (folder / "metrics.csv").write_text("step,seconds,eval/return,eval/episodes\n" + "".join(rows))
    result = {"goal": goal, "best_return": max(returns, default=None)}
    (folder / "run.json").write_text(json.dumps({"result": result} if finished else {}))


def write_group(name, finals, **settings):
    for seed, final in enumerate(finals):
        write_run(f"runs/{name}/{seed}", [0, final], seed=seed, **settings)


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert iqm([1000, 1, 2, 3, 6, 7, -50, 0]) == (1 + 2 + 3 + 6) / 4


def test_the_chance_of_beating_is_mann_whitneys_averaged_over_environments():
    # Of the six pairs, 3 > 2 and 3 > 0 and 2 > 0 and 1 > 0 are wins, and 2 = 2 is half of one.
    assert chance_of_beating(np.array([1, 2, 3]), np.array([2, 0])) == 4.5 / 6
    a, b, c, d = (np.random.default_rng(n).integers(5, size=n) for n in (5, 7, 9, 4))
    each = [stats.mannwhitneyu(x, y).statistic / (x.size * y.size) for x, y in [(a, b), (c, d)]]
    assert chance_of_beating(a, b, c, d) == pytest.approx(np.mean(each))


def test_the_interval_is_that_of_a_plain_bootstrap():
    rng = np.random.default_rng(1)
    scores = rng.normal(size=20)
    means = np.sort(rng.choice(scores, (20_000, 20)))[:, 5:15].mean(axis=1)
    assert interval(iqm, [scores]) == pytest.approx(np.percentile(means, [2.5, 97.5]), abs=0.04)
    assert interval(iqm, [scores[:2]]) is None


def test_groups_are_ranked_and_only_a_clear_lead_is_called_one():
    write_group("low", [1, 2, 3, 4, 5], gamma=0.5)
    write_group("high", [6, 7, 8, 9, 100], gamma=0.9, workers=2)
    write_group("near", [1, 2, 3, 5, 6], gamma=0.6)
    write_group("few", [0, 0], gamma=0.1)
    result = compare("runs", "runs/low")
    assert [(group.label, group.iqm) for group in result.groups] == [
        ("gamma=0.9", 8),
        ("gamma=0.6", pytest.approx(10 / 3)),
        ("gamma=0.5", 3),
        ("gamma=0.1", 0),
    ]
    contests = {(c.first[6:], c.second[6:]): c for c in result.contests if c.measure == "return"}
    assert (contests["0.9", "0.5"].probability, contests["0.9", "0.5"].verdict) == (1, "better")
    assert (contests["0.6", "0.5"].probability, contests["0.6", "0.5"].verdict) == (0.56, "unclear")
    assert contests["0.9", "0.1"].verdict == "too few seeds"


def test_scores_and_the_way_to_the_threshold():
    write_run("runs/0", [10, 12, 4], seed=0)
    write_run("runs/1", [0, 5, 10, 10], seed=1)
    write_run("runs/2", [20, 0], seed=2, episodes=4)  # too few episodes to count as the goal
    (group,) = compare("runs").groups
    assert group.scores == [4, 10, 0]
    assert (group.reached, group.steps_to_threshold, group.seconds_to_threshold) == (2, 300, 6)
    assert compare("runs", score="best").groups[0].scores == [12, 10, 20]
    averages = [(10 + 11 + 8 + 4) / 4, (0 + 2.5 + 7.5 + 10) / 4, (20 + 10 + 0 + 0) / 4]
    assert compare("runs", score="average").groups[0].scores == averages
    assert compare("runs", threshold=11).groups[0].steps_by_run == [200, None, 100]
    assert compare("runs", threshold=15).groups[0].steps_to_threshold is None


def test_groups_that_all_solve_are_told_apart_by_their_steps():
    for seed in range(5):
        write_run(f"runs/slow{seed}", [0] * (5 + seed) + [10], seed=seed, gamma=0.5)
        write_run(f"runs/fast{seed}", [0] * seed + [10], seed=seed, gamma=0.9)
    assert [(c.first, c.measure, c.probability, c.verdict) for c in compare("runs").contests] == [
        ("gamma=0.9", "return", 0.5, "unclear"),
        ("gamma=0.9", "steps", 1, "better"),
    ]


def test_environments_are_kept_apart_and_meet_only_as_probabilities():
    write_group("a1", [5, 5, 5], env="A", gamma=0.9)
    write_group("a2", [1, 1, 1], env="A", gamma=0.5)
    write_group("b1", [-900, -900, -900], env="B", gamma=0.9, batch_size=8)
    write_group("b2", [-900, -900, -900], env="B", gamma=0.5, batch_size=8)
    overall = compare("runs").contests[-1]
    assert (overall.env, overall.first, overall.probability) == (
        "all environments",
        "gamma=0.9",
        0.75,
    )


def test_a_preset_stands_for_its_settings_but_hides_no_other():
    write_group("ours", [2])
    write_group("textbook", [1], preset="dqn")
    assert [group.label for group in compare("runs").groups] == ["preset=default", "preset=dqn"]
    write_group("changed", [0], preset="dqn", n_steps=2, env_args={"size": 3})
    assert compare("runs").groups[-1].settings == {
        "preset": "dqn",
        "n_steps": 2,
        "env_args.size": 3,
    }


def test_runs_that_would_mislead_are_left_out_by_name(caplog):
    write_run("runs/a", [1])
    write_run("runs/b", [1], workers=3)
    write_run("runs/c", [1], seed=1, finished=False)
    write_run("runs/d", [], seed=2)
    write_run("runs/e", [1], seed=3)
    Path("runs/e/config.yaml").write_text("gamma: [")
    write_run("runs/f", [1], seed=4)
    Path("runs/f/config.yaml").write_text("# by hand\nenv: Toy-v0\nseed: 4\nhidden: 128,128\n")
    assert [group.runs for group in compare("runs").groups] == [["runs/a", "runs/f"]]
    for reason in "b: the same settings", "c: not finished", "d: never evaluated", "e: damaged":
        assert reason in caplog.text


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("nowhere", {}, "not a folder"),
        ("runs/0/empty", {}, "holds no runs"),
        ("runs", {"score": "mean"}, "final, best, average"),
        ("runs", {"plot": "curves.txt"}, ".png"),
        ("runs", {"plot": "runs/0/run.json/curves.png"}, "Cannot write"),
    ],
)
def test_bad_input(path, options, message):
    write_run("runs/0", [1])
    Path("runs/0/empty").mkdir()
    with pytest.raises(InputError, match=message):
        compare(path, **options)


def test_the_command_shows_and_draws_text_as_text(dqn):
    write_group("a", [1, 2, 3], env="[red]$x^$", env_args={"tag": r"[/b]$\oops$"})
    write_group("b", [4, 5, 6], env="[red]$x^$", env_args={"tag": "plain"})
    done = dqn("compare", "runs", "--plot", "out/curves.svg", "--json")
    assert [group["iqm"] for group in done.json["groups"]] == [5, 2]
    assert "Too few seeds to tell" in done.stderr
    for text in "[red]$x^$", r"env_args.tag=[/b]$\oops$":
        assert text in done.stderr and text in Path("out/curves.svg").read_text()


def test_a_real_run_is_read_as_it_reported():
    result = dqn_cli.train("CartPole-v1", until_return=30)
    (group,) = compare(result.run_dir).groups
    assert (group.threshold, group.reached) == (30, 1)
    assert group.steps_to_threshold <= result.steps
    assert compare(result.run_dir, score="best").groups[0].iqm == result.best_return


def test_the_p_value_is_that_of_the_exact_test():
    a, b = np.array([1.0, 4, 6, 9, 10]), np.array([0.0, 2, 3, 5, 7, 8])
    assert p_value(a, b) == pytest.approx(stats.mannwhitneyu(a, b, method="exact").pvalue)
    # Of the six ways to deal (1, 1, 2, 2) to two pairs, two are as uneven. Twice over: 2 of 36.
    tied = np.array([1, 1]), np.array([2, 2])
    assert (p_value(*tied), p_value(*tied, *tied)) == pytest.approx((2 / 6, 2 / 36))
    many = np.arange(150.0), np.arange(150) + 10.5
    assert p_value(*many) == pytest.approx(stats.mannwhitneyu(*many).pvalue, rel=0.02)


def test_equal_groups_of_five_have_a_winner_at_most_one_time_in_twenty():
    deals = [np.isin(np.arange(10), first) for first in itertools.combinations(range(10), 5)]
    found = [p_value(np.flatnonzero(deal), np.flatnonzero(~deal)) for deal in deals]
    assert sum(p <= 0.05 for p in found) == 8  # of 252
    write_group("a", [1, 2, 3, 5, 8], gamma=0.5)  # U = 4, which a bootstrap takes for a win
    write_group("b", [4, 6, 7, 9, 9.5], gamma=0.9)
    assert [contest.verdict for contest in compare("runs").contests] == ["unclear"]


def test_runs_on_different_lambdas_are_never_pooled_and_those_on_the_same_are():
    for seed, limit in enumerate([10, 10, 20]):
        dqn_cli.train(lambda n=limit: gym.make("CartPole-v1", n), steps=16, seed=seed)
    groups = compare("runs").groups
    assert sorted(len(group.runs) for group in groups) == [1, 2]
    assert groups[0].env != groups[1].env


def test_a_fingerprint_follows_the_code_and_the_values_that_it_refers_to():
    def makers(size):
        class Local(gym.Wrapper):
            def __init__(self):
                super().__init__(gym.make("CartPole-v1", size))

        table = np.arange(size)
        return [Local, lambda: table, functools.partial(gym.make, "CartPole-v1", size)]

    small, again, large = ([*map(fingerprint, makers(size))] for size in (5, 5, 6))
    assert small == again and len({*small, *large}) == 6
    assert fingerprint(lambda: gym.make("A")) != fingerprint(lambda: gym.make("B"))


def test_a_fingerprint_ignores_what_is_no_part_of_the_task():
    script = {"__name__": "__main__", "lock": threading.Lock()}
    exec("def make(env):\n    with lock:\n        return env.seed", script)
    before = fingerprint(script["make"])
    script["seed"] = 1  # as the loop over seeds does
    assert fingerprint(script["make"]) == before
    before = fingerprint(env := gym.make("CartPole-v1"))
    env.reset(seed=0)
    assert fingerprint(env) == before


def test_patience_parts_no_runs_that_it_cannot_end():
    write_run("runs/a", [1], steps=100, patience=150_000)
    write_run("runs/b", [1], steps=100, seed=1)
    assert len(compare("runs").groups) == 1
