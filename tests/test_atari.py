"""Atari on ale-py's vector environment, and the habits of ale-py that we rely on."""

import contextlib
import copy
import math
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import asdict
from toy_envs import Rule, assert_same_weights, train

import dqn_cli
from dqn_cli import InputError
from dqn_cli.envs import atari
from dqn_cli.envs.episodes import Episodes
from dqn_cli.envs.seeds import Purpose
from dqn_cli.envs.source import Source
from dqn_cli.inference.rollout import play
from dqn_cli.settings import Settings
from dqn_cli.training.lifecycle import open_run

pytest.importorskip("ale_py")

MACHADO = Path(__file__).parents[1] / "configs" / "examples" / "machado.yaml"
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


def test_bad_arguments_are_refused():
    with pytest.raises(InputError, match="takes no argument grayscale"):
        train("ALE/Pong-v5", env_args={"grayscale": False})
    with pytest.raises(InputError, match="frameskip as a whole number from 1"):
        train("ALE/Pong-v5", env_args={"frameskip": 0})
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
    source = Source("ALE/Breakout-v5")
    with atari.make_single(source, atari.options(source)) as single:
        for seed in range(4):
            assert single.reset(seed=seed)[1]["episode_frame_number"] < 30
            assert [single.step(0)[4]["lives"] for _ in range(60)][-1] == 4


def test_the_protocol_of_machado_et_al_holds_in_training_and_in_a_single_game():
    """Five frames a step, 18 actions, and a start at which nothing is done for the player."""
    run = train("ALE/Breakout-v5", config=MACHADO, steps=2, eval_every=0, hidden=8, **TINY)
    policy = dqn_cli.load(run.checkpoint)
    assert (policy.spaces.actions.count, policy.settings.life_loss_ends) == (18, False)
    with game("ALE/Breakout-v5", **policy.settings.env_args) as group:
        group.reset([0], [3])
        for _ in range(60):
            group.send([0], [0])
            assert group.receive().life_lost == [False]
        assert group.env.step(np.zeros(1, int))[4]["episode_frame_number"] == 5 * 61
    with policy.make_env(render_mode="rgb_array") as single:
        single.reset(seed=3)
        info = [single.step(0)[4] for _ in range(61)][-1]
    assert (info["episode_frame_number"], info["lives"]) == (5 * 61, 5)


def test_many_copies_evaluate_in_waves_with_the_same_episodes(monkeypatch):
    settings = TINY | {"n_envs": 32, "buffer_size": 500, "hidden": 8, "eval_max_steps": 60}
    waves = []

    def counting(actor, group, seeds, *others):
        waves.append(len(seeds))
        return play(actor, group, seeds, *others)

    monkeypatch.setattr("dqn_cli.training.validation.player.play", counting)
    with open_run("ALE/Assault-v5", None, settings, None, None, None, []) as run:
        player, purpose = run._player, Purpose.VALIDATION
        policy, rounds = player.current_policy(), (range(4), range(4, 8), range(8, 10))
        played = [x for numbers in rounds for x in player.play(policy, purpose, numbers, math.inf)]
        assert waves == [8, 8]
        assert played == player._play(policy, purpose, range(10), math.inf)


def test_later_steps_leave_the_frames_of_a_step_as_they_were():
    with game("ALE/Pong-v5") as group:
        episodes = Episodes(group, Settings())
        episodes.start()
        kept = [step(episodes, [2]).next_observations["image0"] for _ in range(30)]
        copies = copy.deepcopy(kept)
        for _ in range(5):
            step(episodes, [3])
    np.testing.assert_equal(kept, copies)
    assert len({frame.tobytes() for frame in kept}) > 5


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
