"""Atari on ale-py's vector environment, and the habits of ale-py that we rely on."""

import contextlib
import copy

import numpy as np
import pytest
from msgspec.structs import asdict
from toy_envs import Rule, assert_same_weights, train

import dqn_cli
from dqn_cli import InputError
from dqn_cli.envs import atari
from dqn_cli.envs.episodes import Episodes
from dqn_cli.envs.source import Source
from dqn_cli.inference.rollout import play
from dqn_cli.settings import Settings

pytest.importorskip("ale_py")

TINY = {"n_envs": 2, "learning_starts": 40, "batch_size": 4, "train_freq": 40, "threads": 1}


def game(name, copies=1, **arguments):
    return contextlib.closing(atari.AtariGroup(atari.options(Source(name, arguments)), copies, 1))


def step(episodes, actions):
    episodes.start_step(actions)
    return episodes.finish_step()


@pytest.mark.parametrize(("name", "sticky"), [("ALE/Pong-v5", 0.25), ("PongNoFrameskip-v4", 0)])
def test_every_id_skips_four_frames_and_keeps_its_sticky_actions(name, sticky):
    assert atari.options(Source(name))["repeat_action_probability"] == sticky
    with game(name) as group:
        frames = [group.env.step(np.zeros(1, int))[4]["episode_frame_number"] for _ in range(2)]
    assert frames[1] - frames[0] == 4


def test_arguments_that_would_change_the_preprocessing_are_refused():
    with pytest.raises(InputError, match="takes no argument frameskip"):
        train("ALE/Pong-v5", env_args={"frameskip": 1})
    with pytest.raises(InputError, match="Check --env-arg"):
        train("ALE/Pong-v5", env_args={"repeat_action_probability": "often"})


def test_ram_is_an_ordinary_observation():
    assert atari.options(Source("ALE/Pong-v5", {"obs_type": "ram"})) is None


def test_a_game_has_its_raw_score_and_outlasts_its_lives():
    with game("ALE/SpaceInvaders-v5") as group:
        episodes, outcomes = Episodes(group, Settings(life_loss_ends=True)), []
        episodes.start()
        while not episodes.finished:
            outcomes.append(step(episodes, [1]))
    rewards = [outcome.rewards[0] for outcome in outcomes]
    assert sum(outcome.terminal[0] for outcome in outcomes) == 3
    assert episodes.finished[0][:2] == (sum(rewards), len(outcomes))
    assert min(reward for reward in rewards if reward) >= 5
    assert not np.array_equal(
        outcomes[-1].next_observations["image0"], episodes.observations["image0"]
    )


def test_the_agent_learns_from_clipped_lives_while_the_log_has_the_score():
    from dqn_cli.storage.logs import read_rows
    from dqn_cli.training.lifecycle import open_run

    settings = TINY | {"n_envs": 1, "buffer_size": 2000, "hidden": 8, "eval_every": 0}
    with open_run("ALE/SpaceInvaders-v5", None, settings, None, None, None, []) as run:
        agent, episodes, rewards = run.agent, run.episodes, []
        while not episodes.finished:
            agent.act(taken := step(episodes, [1]))
            agent.store(taken)
            rewards += taken.rewards
        score = episodes.finished[0].total_reward
        run.finish("steps")
    assert agent.replay.columns["reward"].sum() == np.count_nonzero(rewards) <= score / 5
    assert agent.replay.columns["terminated"].sum() == 3
    assert len(agent.replay) == len(rewards) + 1  # one first frame: a lost life starts no new stack
    assert read_rows(run.folder.path)[-1]["train/episode_return"] == score


@pytest.mark.parametrize("frames", [108_000, 1600])
def test_breakout_with_a_policy_that_never_fires_is_reported_as_cut(frames):
    with game("ALE/Breakout-v5", max_num_frames_per_episode=frames) as group:
        (episode,) = play(Rule(lambda stacks: [0], 4), group, [7], step_cap=400)
    assert episode.capped and 390 <= episode.length <= 400


def test_every_game_starts_with_its_ball_in_play():
    """So a player who does nothing loses a life."""
    copies, lost = list(range(12)), np.zeros(12, int)
    with game("ALE/Breakout-v5", 12) as group:
        group.reset(copies, copies)
        for _ in range(60):
            group.send(copies, [0] * 12)
            lost += group.receive().life_lost
    assert (lost == 1).all()
    with atari.make_single(Source("ALE/Breakout-v5")) as single:
        for seed in range(4):
            assert single.reset(seed=seed)[1]["episode_frame_number"] < atari.NO_OPS
            assert [single.step(0)[4]["lives"] for _ in range(60)][-1] == 4


def test_an_episode_is_the_same_in_any_copy():
    def by_pixels(stacks):
        return (stacks["image0"].sum(axis=(1, 2, 3, 4)) % 4).tolist()

    played = []
    for copies in 1, 2:
        with game("ALE/Breakout-v5", copies) as group:
            played.append(play(Rule(by_pixels, 4), group, [1, 2, 3], step_cap=250))
    assert played[0] == played[1]
    assert len({episode[:2] for episode in played[0]}) > 1


def test_episodes_that_go_on_from_one_seed_are_brought_back():
    actions = np.random.default_rng(0).integers(4, size=(600, 2)).tolist()
    with game("ALE/Breakout-v5", 2) as first, game("ALE/Breakout-v5", 2) as second:
        first.seed_lasts = second.seed_lasts = 400
        unbroken, resumed = Episodes(first, Settings()), Episodes(second, Settings())
        unbroken.start()
        for row in actions[:350]:
            step(unbroken, row)
        assert unbroken.finished and unbroken.state().seeds_drawn == 2
        resumed.restore(copy.deepcopy(unbroken.state()))
        assert resumed.bring_back() == []
        for row in actions[350:]:
            np.testing.assert_equal(step(unbroken, row), step(resumed, row))
    np.testing.assert_equal(asdict(unbroken.state()), asdict(resumed.state()))
    assert unbroken.state().seeds_drawn > 2


def test_pong_resumes_exactly_and_its_policy_plays_a_single_game(caplog):
    settings = TINY | {"max_episode_steps": 30, "hidden": 8}
    whole, half = (train("ALE/Pong-v5", steps=steps, **settings) for steps in (160, 80))
    assert_same_weights(whole, dqn_cli.train(resume=half.run_dir, steps=160))
    assert "restart" not in caplog.text
    policy = dqn_cli.load(whole.checkpoint)
    assert policy.spaces.fields == {"image0": ((84, 84, 1), np.uint8)}
    assert dqn_cli.evaluate(policy, episodes=1).mean_length == 30
    with policy.make_env() as env:
        assert policy.act(env.reset(seed=0)[0]) in env.action_space


def test_one_instance_serves_training_and_evaluation(caplog):
    settings = TINY | {"max_episode_steps": 15, "hidden": 8, "one_instance": True}
    assert train("ALE/Pong-v5", steps=50, eval_every=40, **settings).best_episodes
