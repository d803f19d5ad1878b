"""Search: what counts as new, when a bout begins and ends, and what the run then learns."""

import collections
import dataclasses
import itertools
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import run_helpers
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_envs import assert_same_weights, train

import dqn_cli
from dqn_cli import ReplayBuffer
from dqn_cli.agent.search.binning import bins_for
from dqn_cli.agent.search.bouts import Bouts, Tally
from dqn_cli.agent.search.noise import find_noise
from dqn_cli.agent.search.novelty import Novelty
from dqn_cli.cli.train_display import Lines
from dqn_cli.storage.logs import read_rows


class Lock(gym.Env):
    """A code of 16 digits pays 1. Its first wrong digit ends the episode, and pays `sure`."""

    CODE = np.random.default_rng(0).integers(3, size=16).tolist()
    action_space = spaces.Discrete(3)

    def __init__(self, sure=0.0, noise=0):
        self.sure, self.noise = sure, noise
        digits = spaces.Discrete(len(self.CODE) + 1)
        self.observation_space = spaces.Tuple([digits, spaces.Box(0, 1, (noise,))])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.digits = 0
        return self.show(), {}

    def step(self, action):
        right = action == self.CODE[self.digits]
        self.digits += right
        opened = self.digits == len(self.CODE)
        return self.show(), float(opened) if right else self.sure, opened or not right, False, {}

    def show(self):
        return self.digits, self.np_random.random(self.noise, np.float32)


SEARCHING = {"steps": 40_000, "exploration_hold": 1, "gamma": 0.95, "exploration_top_eps": 0.1}


@pytest.mark.parametrize(("sure", "noise"), [(0, 0), (0.05, 0), (0, 3)])
def test_it_opens_a_lock_past_noise_and_a_sure_reward_and_its_values_hold_no_bonus(sure, noise):
    def make():
        return Lock(sure, noise)

    run = train(make, **SEARCHING)
    assert dqn_cli.evaluate(run.last_checkpoint, make, episodes=20).mean == 1
    q_values = dqn_cli.load(run.last_checkpoint).q_values(make().reset(seed=0)[0])
    wanted = np.where(np.arange(3) == Lock.CODE[0], 0.95**15, sure)
    np.testing.assert_allclose(q_values, wanted, atol=0.1)


def test_chance_alone_does_not_open_it():
    run = train(Lock, **SEARCHING, search=False)
    assert dqn_cli.evaluate(run.last_checkpoint, Lock, episodes=1).mean == 0


def test_a_task_that_is_being_learnt_takes_the_same_course_without_it():
    runs = [dqn_cli.train("CartPole-v1", search=search) for search in (True, False)]
    assert_same_weights(*runs)


@pytest.mark.parametrize(
    "chosen",
    [
        {},
        {"memory": True, "frame_stack": 2, "prioritized": True},
        {"engine": "torch", "head": "categorical", "atoms": 5, "noisy": True},
        {"one_instance": True},
    ],
    ids=str,
)
def test_a_run_resumes_exactly_before_and_in_a_bout(chosen):
    chosen |= {"learning_starts": 40, "exploration_steps": 80, "train_freq": 16}
    run_helpers.train("whole", Lock, steps=2000, **chosen)
    run_helpers.train("parts", Lock, steps=300, **chosen)
    for steps in (700, 1100, 2000):
        dqn_cli.train(Lock, resume="parts", steps=steps)
    run_helpers.assert_same_weights("whole", "parts")
    whole, parts = (read_rows(Path(name))[-1] for name in ("whole", "parts"))
    assert whole["search/found"] == parts["search/found"] > 2


def test_the_display_and_the_logs_show_it(capsys):
    shown = []
    run = train(Lock, steps=5000, on_progress=shown.append)
    rows = read_rows(Path(run.run_dir))
    assert "search/active" not in rows[0] and rows[-1]["search/active"] == 1
    lines = Lines()
    for progress in shown[0], dataclasses.replace(shown[-1], seconds=100):
        lines.show(progress)
    assert f"searching, {rows[-1]['search/found']:.0f} states found" in capsys.readouterr().err


def test_a_plateau_waits_for_the_search_and_one_in_vain_ends():
    found = train(Lock, **SEARCHING | {"steps": None, "eval_every": 500, "patience": 5000})
    assert (found.stopped_by, found.best_return) == ("plateau", 1)

    def pays_nothing():
        return gym.wrappers.TransformReward(Lock(), lambda reward: 0)

    assert train(pays_nothing, steps=None, eval_every=500, patience=1000).stopped_by == "plateau"


def replay_of(episodes, width):
    replay = ReplayBuffer(5000, {"numbers": spaces.Box(-np.inf, np.inf, (width,))})
    for episode in episodes:
        for time, (now, later) in enumerate(itertools.pairwise(episode), 2):
            replay.add({"numbers": now}, 0, 0.0, {"numbers": later}, time == len(episode), False)
    return replay


PLACES = st.tuples(*[st.integers(0, 2)] * 3)


@settings(max_examples=25)
@given(st.lists(st.lists(PLACES, min_size=2, max_size=8), min_size=1, max_size=6))
def test_a_bonus_is_that_of_a_pair_that_was_rarest_and_nothing_for_a_return(episodes):
    def pairs(place):
        return itertools.combinations(enumerate([*place, "no reward"]), 2)

    novelty = Novelty(replay_of(episodes, 3), 0, gamma=0.5)
    novelty.catch_up()
    counts = collections.Counter(pair for episode in episodes for x in episode for pair in pairs(x))
    slots = [(episode, time) for episode in episodes for time in range(len(episode))]
    for bonus, (episode, time) in zip(novelty.bonuses, slots, strict=False):
        if time == 0 or episode[time] in episode[:time]:
            assert bonus == 0
        else:
            # A terminal one repeats, but less so the more of the episodes end there.
            seen = np.array([counts[pair] for pair in pairs(episode[time])])
            repeats = np.maximum(1, 2 * (1 - seen / len(episodes))) ** (time == len(episode) - 1)
            assert np.isclose(bonus, repeats * seen**-0.3).any()


def test_a_new_place_outshines_noise():
    rng = np.random.default_rng(0)
    at_home = np.hstack([np.zeros((3000, 1)), rng.random((3000, 6))])
    replay = replay_of([at_home], 7)
    (novelty := Novelty(replay, 0, gamma=0.5)).catch_up()
    away = [1, *rng.random(6)]
    replay.add({"numbers": at_home[0]}, 0, 0.0, {"numbers": away}, False, False)
    novelty.catch_up()
    assert novelty.bonuses[replay.written - 1] == 1
    assert novelty.bonuses[2000:3000].mean() < 0.45


def test_it_knows_which_actions_a_state_has_not_tried():
    (novelty := Novelty(replay_of([[(0,), (1,), (2,)]], 1), 0, gamma=0.5)).catch_up()
    untried = novelty.untried({"numbers": np.float32([[0], [1], [2]])}, outputs=2)
    assert untried.tolist() == [[False, True], [False, True], [True, True]]


def test_even_steps_keep_their_own_bins_and_others_get_eight():
    sample = np.array([[3, 0.5, 0, 7.5], [9, 2.5, 800, 7.5], [4, 0.75, 1, 7.5]])
    assert bins_for(sample)[:2].tolist() == [[3, 0.5, 0, 7.5], [1, 0.25, 100, 1]]


def test_noise_is_what_neither_its_last_value_nor_the_action_foretells():
    rng, steps = np.random.default_rng(0), 2001
    actions, walk = rng.integers(6, size=steps), rng.integers(-1, 2, steps).cumsum()
    now_and_then = rng.random(steps // 5 + 1).repeat(5)[:steps]
    noise = [rng.normal(size=steps), rng.integers(10, size=steps), now_and_then]
    codes = rng.random(2 * steps)[walk]
    signal = [walk, walk + rng.normal(size=steps), codes, actions, rng.integers(2, size=steps)]
    seen = np.transpose([*noise, *signal])
    assert find_noise(seen[:-1], actions[1:], seen[1:]).tolist() == [True] * 3 + [False] * 5


def test_a_mean_must_be_higher_by_a_standard_error():
    def tally(*returns):
        return Tally(len(returns), sum(returns), sum(x * x for x in returns))

    # Each mean has a variance of 1/2, so their difference has a standard error of 1.
    assert tally(1.1, 3.1).beats(tally(0, 2))
    assert not tally(0.9, 2.9).beats(tally(0, 2))
    assert not tally(5, 5).beats(tally(5, 5)) and not tally(5).beats(tally())


def reviews(plain, searched, found, until):
    """The steps of each review at which search goes on, given functions of the steps."""
    bouts, searching = Bouts.from_step(800), []
    while (steps := round(bouts.due)) < until:
        for _ in range(10):
            bouts.note(plain(steps), False)
            if bouts.searching:
                bouts.note(searched, True)
        bouts.review(steps, found(steps))
        searching += [steps] * bouts.searching
    return searching


def test_bouts_follow_progress_and_finds():
    assert reviews(lambda steps: steps, 0, lambda steps: 0, 10**5) == []
    assert reviews(lambda steps: 0, 0, lambda steps: 0, 1200) == [800, 900, 1012, 1138]
    assert reviews(lambda steps: 1, 0, lambda steps: steps, 1200) == [800, 900, 1012, 1138]
    # In vain, a bout lasts while the run grows by half, and the rests between them grow.
    during = np.array(reviews(lambda steps: 1, 0, lambda steps: 0, 10**5))
    gaps = during[1:] / during[:-1]
    rests = gaps[gaps > 1.2]
    assert during[:4].tolist() == [800, 900, 1012, 1138] and gaps[3] == rests[0]
    assert 1.6 < rests[0] < rests[1] < rests[2]


def test_where_returns_differ_a_trickle_of_finds_does_not_keep_a_bout_going():
    for repeats, goes_on in (0, False), (200, True):
        plain = Tally(200, 200, 400, repeats)
        bouts = Bouts(800, 0, 0, True, found=100, plain=plain, searched=Tally(200, 0, 0))
        bouts.periods = [(500, plain)]
        bouts.review(1000, found=110)
        assert bouts.searching == goes_on


def test_noisy_returns_must_stay_flat_while_the_run_grows_by_half():
    noisy, alike = Tally(200, 0, 200), Tally(200, 0, 0, repeats=200)
    for tally, steps, begins in (noisy, 1400, False), (noisy, 1600, True), (alike, 1400, True):
        bouts = Bouts(800, 0, 0, gaining_at=1000, plain=tally, periods=[(600, tally)])
        bouts.review(steps, found=0)
        assert bouts.searching == begins


def test_the_policy_gets_more_episodes_once_search_earns_more():
    bouts = Bouts(800, 0, 0, searching=True)
    for searched, share in (0, 0.15), (1, 0.6):
        bouts.plain, bouts.searched = Tally(10, 0, 0), Tally(10, 10 * searched, 10 * searched)
        bouts.review(1000, found=0)
        assert (bouts.searching, bouts.plain_share) == (True, share)


def test_a_plateau_waits_only_so_long_for_a_first_bout_or_for_endless_finds():
    bouts = Bouts.from_step(800)
    bouts.periods = [(500, Tally(200, 0, 0)), (1000, Tally(200, 200, 200))]
    assert [bouts.is_hopeful(steps, stalled_at=1000) for steps in (1999, 2000)] == [True, False]
    bouts.searching, bouts.found, bouts.finding_at = True, 50, 5900
    assert [bouts.is_hopeful(steps, stalled_at=1000) for steps in (5999, 6000)] == [True, False]
