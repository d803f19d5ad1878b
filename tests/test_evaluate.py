"""Evaluation, during training and after it, and the policy that users load."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import BRIEF, Quiz, Recall, Rule, Stroll, in_file, train

import dqn_cli
from dqn_cli import InputError
from dqn_cli.envs.episodes import Episode
from dqn_cli.envs.seeds import Purpose, episode_seed
from dqn_cli.envs.task import Task
from dqn_cli.inference.evaluation import Evaluation
from dqn_cli.inference.rollout import play
from dqn_cli.settings import Settings
from dqn_cli.storage.logs import read_rows


def column(run, name):
    return [row[name] for row in read_rows(Path(run.run_dir)) if name in row]


def one_by_one(env, seeds, step_cap):
    """The plain loop. The action is 1 when the previous frame's noise was high."""
    for seed in seeds:
        before = now = env.reset(seed=seed)[0]
        total, length, ended = 0, 0, False
        while not ended and length < step_cap:
            before, (now, reward, ended, _, _) = now, env.step(int(before[1] > 0.5))
            total, length = total + reward, length + 1
        yield total, length, not ended


@given(st.integers(1, 9), st.lists(st.integers(0, 99), min_size=1, max_size=20), st.integers(1, 9))
def test_play_is_the_plain_loop_for_any_number_of_copies(copies, seeds, step_cap):
    def choose(stacks):
        return (stacks["numbers"][:, 0, 1] > 0.5).astype(int).tolist()

    played = play(Rule(choose, 2), Task(Stroll, Settings(workers=0)).open(copies), seeds, step_cap)
    found = [(episode.total_reward, episode.length, episode.capped) for episode in played]
    assert found == list(one_by_one(Stroll(), seeds, step_cap))


def test_short_and_long_episodes_give_the_same_mean_with_1_and_8_environments():
    run = train(Stroll, env_args={"lengths": [2, 200]}, steps=1000)
    alone, together = (
        dqn_cli.evaluate(run.checkpoint, Stroll, episodes=20, n_envs=n) for n in (1, 8)
    )
    assert alone == together
    seeds = [episode_seed(0, Purpose.EVALUATION, number) for number in range(20)]
    lengths = [length for _, length, _ in one_by_one(Stroll([2, 200]), seeds, 200)]
    assert 2 < alone.mean_length == np.mean(lengths) < 200


def test_the_summary_by_hand():
    episodes = [Episode(1, 2, {"a": 1}), Episode(2, 4, {"a": 0, "b": 5}), Episode(6, 9, {}, True)]
    summary = Evaluation.of(episodes, 9, None)
    margin = 4.302653 * (7 / 3) ** 0.5
    assert (summary.mean, summary.std) == pytest.approx((3, 7**0.5))
    assert summary.ci95 == pytest.approx((3 - margin, 3 + margin))
    assert (summary.mean_length, summary.capped, summary.info) == (5, 1, {"a": 0.5, "b": 5})
    assert Evaluation.of(episodes[:1], 9, None).ci95 is None


def test_seeds_are_shared_by_no_two_purposes_or_runs():
    seeds = [episode_seed(s, p, n) for s in (0, 1) for p in Purpose for n in range(300)]
    assert len(set(seeds)) == len(seeds)
    assert min(seeds) >= 0 and max(seeds) < 2**31


def test_an_endless_environment_trains_and_evaluation_says_what_it_cut(caplog):
    run = train(Stroll, env_args={"lengths": [-1]}, eval_every=200, eval_max_steps=50, **BRIEF)
    assert "Evaluation cut 4 of 4 episodes at 50 steps" in caplog.text
    result = dqn_cli.evaluate(run.checkpoint, Stroll, episodes=3, max_steps=20)
    assert (result.capped, result.step_cap, result.mean_length) == (3, 20, 20)
    assert Task(Stroll, Settings()).step_cap == 10_000


@pytest.mark.parametrize("env", ["MountainCar-v0", lambda: Stroll([-1])])
def test_an_episode_limit_truncates_and_is_no_cut(env):
    run = train(env, max_episode_steps=250, steps=8)
    result = dqn_cli.evaluate(run.checkpoint, env, episodes=2)
    assert (result.mean_length, result.capped) == (250, 0)


def test_evaluation_has_its_own_arguments():
    arguments = {"env_args": {"lengths": [3], "pay": 2}, "eval_env_args": {"lengths": [5]}}
    run = train(Stroll, eval_every=500, **arguments)
    assert set(column(run, "train/episode_length")) == {3}
    assert run.best_return == dqn_cli.evaluate(run.checkpoint, Stroll, episodes=1).mean == 10
    assert dqn_cli.evaluate(run.checkpoint, Stroll, episodes=1, env_args={"pay": 3}).mean == 15


def test_evaluation_may_have_a_longer_limit():
    run = train("MountainCar-v0", eval_env_args={"max_episode_steps": 300}, eval_every=8, steps=8)
    assert column(run, "eval/episode_length") == [300]


def test_other_spaces_are_refused():
    with pytest.raises(InputError, match="eval_env_args changes the observations"):
        train("FrozenLake-v1", eval_env_args={"map_name": "8x8"}, eval_every=100)
    with pytest.raises(InputError, match="differ from those of CartPole-v1"):
        dqn_cli.evaluate(train("CartPole-v1", steps=8).checkpoint, "Acrobot-v1")


def test_numbers_of_the_last_info_are_reported_and_one_can_choose_the_best():
    idle = train(Stroll, env_args={"lengths": [4], "pay": -1}, steps=600)  # so effort starts low
    settings = {"env_args": {"lengths": [4]}, "eval_every": 100, "init_from": idle.checkpoint}
    by_return, lazy = train(Stroll, **settings), train(Stroll, best_by="-effort", **settings)
    efforts = column(lazy, "eval/info/effort")
    assert efforts[0] < 2 and efforts[-1] == 4
    assert column(lazy, "train/info/is_success") and column(lazy, "eval/info/is_success")[-1] == 1
    (events,) = Path(lazy.run_dir).glob("events.*")
    assert b"eval/info/is_success" in events.read_bytes()
    assert dqn_cli.evaluate(by_return.checkpoint, Stroll).info["is_success"] == 1
    assert dqn_cli.evaluate(lazy.checkpoint, Stroll).info["effort"] < 2


def test_a_mistyped_best_by_is_told_the_nearest_number():
    with pytest.raises(InputError, match="Did you mean is_success"):
        train(Stroll, best_by="success", eval_every=100)


@pytest.mark.parametrize("discrete", [False, True])
def test_a_policy_stacks_its_own_frames(discrete):
    run = train(Recall, env_args={"discrete": discrete}, frame_stack=2)
    policy, signs = dqn_cli.load(run.checkpoint), Recall(discrete).signs
    for cue in 0, 1:
        policy.reset()
        np.testing.assert_equal(policy.q_values(signs[cue]), policy.q_values([signs[cue]] * 2))
        policy.act(signs[cue])
        np.testing.assert_allclose(policy.q_values(signs[2]), np.eye(2)[cue], atol=0.1)
        assert policy.act(signs[2]) == policy.act([signs[cue], signs[2]]) == cue
    assert dqn_cli.evaluate(policy, Recall).mean == 1


@pytest.mark.parametrize("observation", [[1, 2, 3], [np.nan, 0], "text", None])
def test_a_policy_refuses_what_is_no_observation(observation):
    run = train(lambda: Quiz(spaces.Box(0, 1, (2,)), [[0, 1], [1, 0]]), steps=8)
    with pytest.raises(InputError, match="observation"):
        dqn_cli.load(run.checkpoint).act(observation)


@pytest.mark.parametrize("name", ["episodes", "n_envs", "max_steps"])
def test_counts_start_at_1(name):
    with pytest.raises(InputError, match=name):
        dqn_cli.evaluate("nowhere", **{name: 0})


def test_a_file_is_evaluated_from_another_folder_once_it_is_named(tmp_path, monkeypatch):
    (tmp_path / "my_env.py").write_text("from toy_envs import Stroll\nclass Mine(Stroll): pass")
    train("./my_env.py:Mine", run_dir="run", steps=8)
    monkeypatch.chdir(tmp_path / "run")
    with pytest.raises(InputError, match="add: --env ") as refusal:
        dqn_cli.evaluate(".")
    assert dqn_cli.evaluate(".", str(refusal.value).rpartition("--env ")[2], episodes=1).returns
    assert dqn_cli.evaluate(".", in_file("Stroll"), episodes=1).returns
