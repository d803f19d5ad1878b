"""Learning from logged episodes, with no environment and as a head start."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from board_envs import Coins
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from log_helpers import episode, play, train, write
from probes import OneState, TwoStates
from run_helpers import SMALL, Walk, assert_same_weights, untimed
from toy_envs import Gate, Quiz, Recall

import dqn_cli
from dqn_cli.agent import conservative
from dqn_cli.agent.agent import Agent
from dqn_cli.agent.choosing import make_chooser
from dqn_cli.agent.heads import make_head
from dqn_cli.engines.base import Device
from dqn_cli.settings import Settings
from dqn_cli.storage.logs import read_rows


def term(actions, parts, count, legal=None, log_size=100, **settings):
    q = SimpleNamespace(
        head=make_head(Settings(**settings), Device()),
        chooser=make_chooser(Device(), parts),
        engine=SimpleNamespace(architecture=SimpleNamespace(parts=parts, actions=count)),
    )
    batch = SimpleNamespace(actions=actions, observations={} if legal is None else {"mask": legal})
    return conservative.Conservative(q, batch, np.ones(len(actions), "f4"), log_size)


@given(st.integers(0, 999), st.sampled_from(["scalar", "quantile", "categorical"]), st.booleans())
def test_the_conservative_gradient_points_where_autograd_of_the_papers_term_does(
    seed, head, in_parts
):
    rng, atoms = np.random.default_rng(seed), 1 if head == "scalar" else 4
    spans = [range(2), range(2, 5)] if in_parts else [range(5)]
    actions = np.transpose([rng.choice(span, 6) for span in spans])
    legal, outputs = rng.random((6, 5)) < 0.7, rng.normal(0, 0.3, (6, 5, atoms)).astype("f4")
    np.put_along_axis(legal, actions, True, 1)
    shape = (actions, (2, 3)) if in_parts else (actions[:, 0], ())
    ours = term(*shape, 5, legal, head=head, atoms=4, v_min=0, v_max=3)
    gradient = ours.gradient(outputs, slice(None), np.ones((6, atoms), "f4"))

    x = torch.tensor(outputs, requires_grad=True)
    values = x.softmax(2) @ torch.arange(4.0) if head == "categorical" else x.mean(2)
    logits = (values / conservative.TEMPERATURE).masked_fill(~torch.tensor(legal), -torch.inf)
    loss = sum(logits[:, span].logsumexp(1).sum() for span in spans)
    (loss - logits.gather(1, torch.tensor(actions)).sum()).backward()
    expected = x.grad.numpy()
    np.testing.assert_allclose(
        gradient / abs(gradient).max(), expected / abs(expected).max(), atol=1e-4
    )


@pytest.mark.parametrize(
    ("lead", "log_size", "strength"), [(0, 100, 1), (9, 100, 12), (9, 80_000, 6), (9, 10**9, 1)]
)
def test_the_term_is_strong_on_a_small_log_that_can_be_foreseen(lead, log_size, strength):
    outputs = np.float32([[[lead], [0]]] * 3)
    weight = term(np.zeros(3, int), (), 2, log_size=log_size).loss(outputs)[1]
    assert weight == pytest.approx(strength * conservative.TEMPERATURE)


def test_an_action_that_the_log_never_took_is_not_trusted():
    """All that it took cost something, so a new network's 0 for the other looks best."""
    turns = iter(range(10**6))
    play(lambda: OneState(rewards=[-2, -1, -50]), lambda *_: next(turns) % 2, episodes=200)
    values = dqn_cli.load(train().checkpoint).q_values(OneState().reset()[0])
    assert values.argsort().tolist() == [2, 0, 1]


def test_the_estimate_is_near_the_true_return():
    """Each of 30 steps pays its action, which the log chose by a coin."""
    actions = np.random.default_rng(0).integers(2, size=(100, 30))
    write([episode(actions=each, rewards=each) for each in actions])
    run = train()
    assert run.logged_return == pytest.approx(actions.sum() / 100)
    assert run.estimated_return == pytest.approx(30, abs=4)
    assert run.best_return is None and run.solved is None
    assert train(clip_rewards=True, steps=8).estimated_return is None


def test_a_truncated_step_is_bootstrapped():
    play(TwoStates, episodes=100)
    policy = dqn_cli.load(train(gamma=0.9, steps=2000, average_steps=50).last_checkpoint)
    values = [policy.q_values(np.float32([state]))[0] for state in (0, 1)]
    assert values == pytest.approx([9, 10], abs=0.2)


@pytest.mark.parametrize("place", ["info", "observation", "method"])
def test_random_play_with_a_mask_teaches_the_best_policy(place):
    play(lambda: Gate(place), episodes=200)
    assert dqn_cli.evaluate(train().checkpoint, lambda: Gate(place), episodes=2).mean == 11


@pytest.mark.parametrize("settings", [{"memory": True}, {"frame_stack": 2}])
@pytest.mark.parametrize("discrete", [False, True])
def test_a_cue_is_remembered(settings, discrete):
    play(lambda: Recall(discrete), episodes=150)
    assert dqn_cli.evaluate(train(**settings).checkpoint, lambda: Recall(discrete)).mean == 1


@pytest.mark.parametrize(
    ("seen", "done", "settings"),
    [
        (spaces.Discrete(9, start=3), spaces.Discrete(3, start=-1), {}),
        (spaces.Box(0, 1, (3,)), spaces.MultiDiscrete([2, 2]), {"read_actions": "parts"}),
        (spaces.Box(0, 255, (36, 36, 3), np.uint8), spaces.Discrete(3), {"steps": 100}),
        (
            spaces.Dict(
                a=spaces.MultiBinary(8), b=spaces.Tuple([spaces.Discrete(4)]), c=spaces.Text(4)
            ),
            spaces.MultiBinary(2),
            {"engine": "torch"},
        ),
        *(
            (spaces.Box(0, 1, (3,)), spaces.Discrete(3), {"preset": x})
            for x in ("dqn", "qr", "munchausen", "c51", "prioritized")
        ),
    ],
)
def test_every_space_and_preset_learns_from_random_play(seen, done, settings):
    seen.seed(1)
    done.seed(4)
    shown, answers = ([space.sample() for _ in range(2)] for space in (seen, done))
    play(lambda: Quiz(seen, shown, done, answers), episodes=120)
    policy = dqn_cli.load(train(threads=1, **settings).checkpoint)
    np.testing.assert_array_equal([policy.act(each) for each in shown], answers)


def towards_the_coin(observation, env):
    down, right = np.subtract(env.coin, env.player)
    return 2 * (down > 0) if down else 1 if right > 0 else 3


def test_a_log_shows_a_board_and_its_player():
    play(Coins, towards_the_coin, episodes=100)
    policy = dqn_cli.load(train().checkpoint)
    assert policy.spaces.observations.leaves[0].has_player
    assert dqn_cli.evaluate(policy, Coins).mean > 0.9


def test_a_run_stops_by_itself_and_calls_its_return_an_estimate(dqn):
    play("CartPole-v1", lambda seen, env: int(seen[2] + seen[3] / 2 > 0), episodes=4)
    said = " ".join(dqn("train", "--data", "log-v0", "--run-dir", "run").stderr.split())
    assert "is estimated to return" in said and "--env YOUR_ENV" in said
    rows = [row for row in read_rows(Path("run")) if "held_out/loss" in row]
    assert rows[-1]["held_out/agreement"] > 0.8 and rows[-1]["step"] < 50_000
    assert "--env" in dqn("eval", "--checkpoint", "run", code=2).stderr
    assert dqn("eval", "--checkpoint", "run", "--env", "CartPole-v1", "--json").json["mean"] > 400


def test_a_time_limit_ends_it_with_a_checkpoint():
    write([episode()] * 9)
    run = train(steps=None, time_limit=0.5)
    assert run.stopped_by == "time" and Path(run.checkpoint).exists()


@pytest.mark.parametrize("settings", [{}, {"memory": True, "prioritized": True}])
@pytest.mark.parametrize("env", [None, Walk])
def test_a_resume_is_exact_and_needs_no_data_set(env, settings, tmp_path):
    play(Walk, episodes=20)
    chosen = settings | (SMALL if env else {"eval_every": 200}) | {"env": env, "steps": 800}
    train(run_dir="whole", **chosen)
    train(run_dir="broken", **chosen | {"steps": 400})
    shutil.rmtree(tmp_path / "data-sets")
    dqn_cli.train(env, resume="broken", steps=800)
    assert_same_weights("whole", "broken")
    assert untimed(read_rows(Path("whole"))) == untimed(read_rows(Path("broken")))


def test_a_head_start_that_is_stopped_in_its_rehearsal_resumes_exactly(monkeypatch):
    play(Walk, episodes=20)
    train(env=Walk, run_dir="whole", **SMALL)
    rehearse = Agent.rehearse

    def stop_midway(agent):
        rehearse(agent)
        if agent.rehearsals == 20:
            raise KeyboardInterrupt

    monkeypatch.setattr(Agent, "rehearse", stop_midway)
    with pytest.raises(KeyboardInterrupt):
        train(env=Walk, run_dir="broken", **SMALL)
    dqn_cli.train(Walk, resume="broken")
    assert_same_weights("whole", "broken")


def test_a_head_start_plays_like_the_rule_at_once_and_stays_there():
    play(Coins, towards_the_coin, episodes=60)
    run = dqn_cli.train(Coins, data="log-v0", steps=3000, eval_every=500, until_return=2)
    returns = [row["eval/return"] for row in read_rows(Path(run.run_dir)) if "eval/return" in row]
    assert len(returns) >= 6 and min(returns) > 0.8


def test_a_head_start_outgrows_a_poor_rule():
    play(Gate, lambda *_: 0, episodes=40)
    assert dqn_cli.train(Gate, data="log-v0", steps=6000).best_return == 11
