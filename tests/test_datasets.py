"""Writing episodes, reading them into the replay, and refusing those that cannot be used."""

import json
import logging
import re
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from log_helpers import episode, play, train, write
from probes import TwoStates
from run_helpers import Walk
from toy_envs import Faulty, Gate, Quiz, Stroll, in_file

import dqn_cli
from dqn_cli.datasets import loading
from dqn_cli.datasets.dataset import DataSet
from dqn_cli.envs.actions import ActionLayout
from dqn_cli.envs.memory import Memory
from dqn_cli.envs.observations import rows_of
from dqn_cli.training.lifecycle import open_run


def opened(env=None, **settings):
    return open_run(env, None, {"data": "log-v0"} | settings, None, None, None, [])


def test_saved_episodes_are_those_that_were_scored_and_play_again(dqn):
    run = dqn_cli.train("CartPole-v1", steps=1200, eval_every=0)
    words = "eval", "--checkpoint", run.run_dir, "--episodes", 5, "--json"
    returns = dqn(*words, "--save-episodes", "pole/policy-v0").json["returns"]
    assert returns == dqn(*words).json["returns"]
    data, env = minari.load_dataset("pole/policy-v0"), gym.make("CartPole-v1")
    assert [each.rewards.sum() for each in data] == returns
    for each, about in zip(data, data.storage.get_episode_metadata(range(5)), strict=True):
        seen = [env.reset(seed=int(about["seed"]))[0], *(env.step(a)[0] for a in each.actions)]
        np.testing.assert_array_equal(each.observations, seen)


def test_a_cut_is_saved_as_a_truncation_and_reused_arrays_as_they_were():
    dqn_cli.evaluate(lambda *_: 0, "CartPole-v1", episodes=1, max_steps=3, save_episodes="cut-v0")
    [cut] = minari.load_dataset("cut-v0")
    assert (cut.terminations.tolist(), cut.truncations.tolist()) == ([0, 0, 0], [0, 0, 1])
    play(lambda: TwoStates(in_place=True))
    assert all(x.observations[0] == x.rewards for x in minari.load_dataset("log-v0"))


def test_a_failing_environment_keeps_the_episodes_before_it():
    with pytest.raises(dqn_cli.RunError):
        play(lambda: Faulty(lambda *step: (step[0], np.nan, *step[2:])))
    lengths = [len(each) for each in minari.load_dataset("log-v0")]
    assert len(lengths) >= 3 and set(lengths) <= {3, 7}


@pytest.mark.parametrize(
    ("name", "words"), [("log-v0", "exists"), ("no version", "no Minari id"), ("../up-v0", "id")]
)
def test_a_bad_or_taken_id_is_refused_and_nothing_is_overwritten(name, words):
    play(Stroll, episodes=2)
    with pytest.raises(dqn_cli.InputError, match=words):
        play(Stroll, name=name)
    assert len(minari.load_dataset("log-v0")) == 2


ACTIONS = [
    spaces.Discrete(4, start=-2),
    spaces.MultiDiscrete([[2, 3], [4, 2]]),
    spaces.MultiBinary(9),
    spaces.Box(-1, 1, (2,)),
    spaces.Dict(a=spaces.Discrete(3), b=spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 5, (1,))])),
]


@given(st.sampled_from(ACTIONS), st.sampled_from(["joint", "parts"]), st.integers(0, 999))
def test_an_action_is_encoded_as_the_choice_that_gives_it(space, reading, seed):
    layout = ActionLayout.of(space, 5, reading)
    choices = np.array(layout.highest(np.random.default_rng(seed).random((6, layout.outputs))))
    np.testing.assert_array_equal(layout.encode(layout.batch_decoder()(choices)), choices)


def test_a_continuous_action_takes_the_nearest_value():
    layout = ActionLayout.of(spaces.Box(-1, 1, (1,)), 3, "joint")
    assert layout.encode([[-7], [-0.6], [-0.4], [0.4], [0.6]]).tolist() == [0, 0, 1, 1, 2]


def test_the_replay_holds_each_step_with_its_own_ending():
    cut = {"terminations": [0, 0], "truncations": [0, 1], "rewards": [5.0, 7.0]}
    unfinished = {"terminations": [0], "rewards": [9.0]}
    write([episode(2, rewards=[1.0, 3.0]), episode(2, **cut), episode(1, **unfinished)])
    box = spaces.Box(0, 9, (1,))
    with opened(lambda: Quiz(box, np.float32([[0], [1]])), gamma=0.5, n_steps=2) as run:
        replay = run.agent.replay
        slots = np.flatnonzero(replay.columns["back"][: replay.logged])
        batch = replay.gather(replay.draw(slots))
    seen = (each["numbers"][:, 0] for each in (batch.observations, batch.next_observations))
    assert set(zip(*seen, batch.returns, batch.discounts, strict=True)) == {
        (0, 2, 1 + 3 / 2, 0),
        (1, 2, 3, 0),
        (0, 2, 5 + 7 / 2, 0.25),
        (1, 2, 7, 0.5),
        (0, 1, 9, 0.5),
    }


def test_logged_steps_get_the_memory_that_an_actor_would_have_had():
    play(Walk, episodes=12)
    with opened(memory=True) as run:
        seen = run.agent.spaces
    episodes, memory = list(DataSet("log-v0").episodes(seen, range(12))), Memory(seen)
    expected, traces = [], None
    for each in episodes:
        for row in range(len(each)):
            now, action = rows_of(each.observations, [row]), each.actions[[row]]
            traces = memory.advance(np, traces, action, now) if row else memory.begin(np, now)
            expected.append(memory.joined(np, now, traces)["numbers"][0])
    together = episodes[0].joined(episodes).remembered(memory)
    np.testing.assert_allclose(together.observations["numbers"], expected, atol=1e-5)


def test_no_held_out_step_is_learnt_from():
    write([episode(rewards=30.0 * i + np.arange(1, 31)) for i in range(20)])
    with opened() as run:
        learnt = set(run.agent.replay.columns["reward"]) - {0}
        held_out = {x for batch in run._held_out.batches() for x in batch.returns}
    assert len(held_out) == 60 and learnt == set(range(1, 601)) - held_out


def test_a_set_too_large_for_the_replay_is_read_only_in_part_with_progress(monkeypatch, caplog):
    write([episode()] * 100)
    monkeypatch.setattr(loading, "CHUNK_ROWS", 100)
    monkeypatch.setattr(loading, "PROGRESS_SECONDS", 0)
    with caplog.at_level(logging.INFO), opened(buffer_size=500) as run:
        assert run.agent.replay.logged == 500
    assert caplog.text.count("Reading log-v0") == 4 and "--buffer-size 3100" in caplog.text


def with_one(column, index, value):
    values = episode()[column].astype(type(value))
    values[index] = value
    return {column: values}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (with_one("rewards", 4, np.nan), r"rewards\[4\] is NaN"),
        (with_one("rewards", 4, np.inf), "reward"),
        (with_one("observations", 9, np.nan), "NaN"),
        (with_one("actions", 3, 2), "step 3 has 2"),
        (with_one("actions", 3, 0.5), "step 3 has 0.5"),
        (with_one("terminations", 6, True), "step 6 ends the episode"),
        ({"observations": np.zeros((30, 1))}, "30 observations need 29"),
        ({"observations": np.zeros((31, 2))}, "shape"),
    ],
)
def test_a_bad_episode_is_named_before_anything_is_written(changes, words):
    write([episode()] * 12 + [episode(**changes)])
    with pytest.raises(dqn_cli.InputError, match=f"episode 12 of log-v0.*{words}"):
        train()
    assert not Path("runs").exists()


def test_an_action_that_its_mask_forbids_is_refused():
    write([episode(infos={"action_mask": np.tile([True, False], (31, 1))})] * 3)
    with pytest.raises(dqn_cli.InputError, match="forbids the action of step 1"):
        train()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--data", "lgo-v0"], "Did you mean log-v0"),
        (["--data", "log-v0", "--env", "CartPole-v1"], "does not fit.*observations"),
        (["--data", "log-v0", "--env", in_file("Gate")], "does not fit.*actions"),
        (["--data", "log-v0", "--until-return", 3], "needs an environment"),
    ],
)
def test_the_command_refuses_in_a_line(arguments, words, dqn):
    write([episode()] * 3)
    said = dqn("train", *arguments, code=2).stderr
    assert re.search(words, " ".join(said.split())) and not Path("runs").exists()


def test_too_few_steps_and_a_damaged_file_are_refused():
    file = Path(write([episode(5)]).storage.data_path, "main_data.hdf5")
    with pytest.raises(dqn_cli.InputError, match="50 steps or more"):
        train()
    file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(dqn_cli.InputError, match="damaged"):
        train()


def test_an_environment_that_a_set_names_is_never_made():
    play(Gate)
    file = Path(minari.load_dataset("log-v0").storage.data_path, "metadata.json")
    spec = gym.envs.registration.EnvSpec("Named-v0", "missing_module:Env").to_json()
    about = json.loads(file.read_text()) | {"env_spec": spec}
    file.write_text(json.dumps(about))
    assert train(file.parents[1], steps=8).updates == 8
    del about["action_space"]
    file.write_text(json.dumps(about))
    with pytest.raises(dqn_cli.InputError, match="does not state its spaces"):
        train()


@pytest.mark.parametrize(("rows", "words"), [((31, 30), "as many masks"), ((0, 31), "all or none")])
def test_masks_must_be_whole(rows, words):
    write([episode(infos={"action_mask": np.ones((n, 2), bool)} if n else {}) for n in rows])
    with pytest.raises(dqn_cli.InputError, match=f"episode 1 .*{words}"):
        train()


def test_a_blank_cell_of_a_discrete_column_is_called_nan():
    write([episode(observations=np.append(np.zeros(30), np.nan))] * 3, seen=spaces.Discrete(2))
    with pytest.raises(dqn_cli.InputError, match="NaN"):
        train()


def test_a_log_of_a_smaller_world_is_no_head_start():
    play("FrozenLake-v1")
    with pytest.raises(dqn_cli.InputError, match="does not fit"):
        train(env="FrozenLake8x8-v1")


def test_a_policy_from_a_table_plays_whatever_bounds_the_table_guessed():
    grids = np.eye(36).reshape(36, 6, 6)
    write([episode(observations=grids[:31])] * 3, seen=spaces.Box(-np.inf, np.inf, (6, 6)))
    run, shown = train(steps=40), grids[:2].astype("u1")
    policy, quiz = dqn_cli.load(run.checkpoint), Quiz(spaces.Box(0, 1, (6, 6), "u1"), shown)
    quiz.answers = [policy.act(each) for each in shown]
    assert dqn_cli.evaluate(policy, quiz, episodes=8).mean == 1
    for way in {"config": Path(run.run_dir, "config.yaml")}, {"resume": run.run_dir}:
        with pytest.raises(dqn_cli.InputError, match="--data log-v0"):
            dqn_cli.train(quiz, **way)
