"""Which policy is kept, when it is called solved, and when a run has stalled."""

import itertools
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import t
from toy_envs import Stroll

import dqn_cli
from benchmarks.validation import STORIES, rates
from dqn_cli.envs.episodes import Episode
from dqn_cli.envs.seeds import Purpose
from dqn_cli.settings import Settings
from dqn_cli.storage.logs import read_rows
from dqn_cli.training.validation import statistics as stats
from dqn_cli.training.validation.rounds import Candidate
from dqn_cli.training.validation.statistics import Disasters, Scorecard
from dqn_cli.training.validation.validator import Standing, Validator


def card(scores, steps=0):
    return Scorecard(steps, [0.0 if score is None else score for score in scores], list(scores))


def play(returns, purpose, numbers, deadline):
    """A policy is its returns: episode i gives returns[i], and the last of them from there on."""
    return [Episode(returns[min(i, len(returns) - 1)], 100, {}) for i in numbers]


def validated(policies, goal=None, gaps=None, play=play, **settings):
    validator = Validator(Settings(**settings), goal, play)
    for policy, steps in zip(policies, itertools.accumulate(gaps or [1000] * 99), strict=False):
        validator.validate(policy, steps)
    return validator


def kept(policies, **options):
    best = validated(policies, **options).best.policy
    return next(number for number, policy in enumerate(policies) if policy is best)


def test_a_lead_is_paired_over_the_shared_seeds():
    # The leads are 1, 3, 1, 3: their mean is 2, and their deviation 2 / √3.
    lead = stats.lead(card([11, 23, 31, 43]), card([10, 20, 30, 40, 99]))
    assert lead == pytest.approx((2, 1 / math.sqrt(3)))


def test_a_disaster_counts_on_a_seed_that_the_other_has_not_played():
    assert stats.lead(card([50] * 4), card([100] * 99 + [-999_900]))[0] == -50 + 10_000


def test_a_missing_number_never_wins():
    cut, costly = card([None, -1, -1, -1]), card([-900] * 4)
    assert stats.is_as_good(costly, cut) and not stats.is_as_good(cut, costly)


def test_where_no_episode_has_the_number_the_return_decides():
    low, high = (Scorecard(0, [total] * 4, [None] * 4) for total in (1.0, 2.0))
    assert stats.lead(high, low) == (1, 0)


scores = st.lists(st.none() | st.integers(-5, 5) | st.just(-1e6), min_size=4, max_size=40)


@given(scores, scores)
def test_a_lead_is_the_opposite_of_the_other_ones(a, b):
    (ahead, error), (behind, same) = stats.lead(card(a), card(b)), stats.lead(card(b), card(a))
    assert (ahead, error) == pytest.approx((-behind, same), abs=1e-6)
    assert stats.is_as_good(card(a), card(a))


@pytest.mark.parametrize("freedom", [3, 7, 15, 100])
def test_students_t_is_scipys(freedom):
    assert stats.student_t(freedom) == pytest.approx(t.ppf(0.975, freedom), rel=0.01)


@given(st.lists(st.integers(0, 1000), max_size=8))
def test_disasters_are_counted_alike_however_the_episodes_arrive(cuts):
    returns = [-999_950.0 if number % 250 == 7 else 50.0 for number in range(1000)]
    tally = Disasters()
    for start, stop in itertools.pairwise([0, *sorted(cuts), 1000]):
        tally = tally.plus(returns[start:stop])
    assert tally.total() == Disasters(1000, 4, 4e6)
    assert tally.episodes_to_rule_out() == 1250
    assert (tally.hidden_cost([50] * 100), tally.hidden_cost([50] * 1250)) == (4000, 0)


def test_a_run_whose_every_evaluation_beats_the_last_is_not_flat():
    rng = np.random.default_rng(0)
    noise = [values - values.mean() for values in rng.normal(0, 100, (8, 512))]
    assert not stats.is_flat([card(n + 0.01 * i, 1000 * i) for i, n in enumerate(noise)])
    assert stats.is_flat([card(n - 0.01 * i, 1000 * i) for i, n in enumerate(noise)])


def test_one_collapse_does_not_hide_a_rise():
    levels = [1, 2, 3, 4, 5, 6, 7, -1000]
    assert not stats.is_flat([card([level] * 4, 1000 * i) for i, level in enumerate(levels)])


def test_a_poor_policy_costs_four_episodes_and_a_solution_sixty_four():
    assert len(validated([[20]], goal=475).best.card) == 4
    validator = validated([[20], [500]], goal=475)
    assert (validator.solved, len(validator.best.card)) == (True, 64)


def test_a_failure_after_many_successes_is_noticed():
    assert not validated([[*[500] * 32, 0, 0, 0, 500]], goal=475).solved


def test_a_policy_that_is_good_only_on_the_validation_seeds_is_not_solved_nor_flattered():
    def overfitted(policy, purpose, numbers, deadline):
        return play(policy if purpose == Purpose.VALIDATION else [100], purpose, numbers, deadline)

    validator = validated([[500]], goal=475, play=overfitted)
    verdict = validator.conclude(1000)
    assert (validator.solved, verdict.solved, verdict.mean) == (False, False, 100)


def test_a_better_policy_unseats_one_that_has_reached_the_goal():
    assert kept([[240], [273], [250]], goal=200, steps=10**6) == 1


def test_a_lucky_start_does_not_unseat_a_long_record():
    assert kept([[5], [9, 9, 9, 9, 0]], gaps=[20_000, 1000]) == 0


def test_a_lucky_best_is_found_out_on_more_episodes():
    assert kept([[9, 9, 9, 9, 0], [5]], gaps=[1000, 20_000]) == 1


def test_a_longer_trial_of_a_worse_policy_does_not_win():
    assert kept([[500, 500, 500, 300], [500, 500, 500, 100]], gaps=[1000, 9000]) == 0


def test_of_equals_the_later_is_kept_and_the_run_stalls():
    policies = [[1], *([2] for _ in range(5))]
    assert kept(policies) == 5
    validator = validated(policies, patience=4000)
    assert [validator.stalled(steps) for steps in (5999, 6000)] == [False, True]


NEAR_MISS = [6.9, 8.9] * 32  # a mean of 7.9, with a standard error of 1 / √63


@pytest.mark.parametrize(
    ("changed", "options", "converged"),
    [
        (0, {"goal": 8}, True),
        (6, {"goal": 8}, True),
        (8, {"goal": 8}, False),  # more than a tenth of the 64 episodes
        (0, {"goal": 8.2}, False),  # more than two standard errors away
        (0, {}, False),
        (0, {"goal": 8, "until_return": 8}, False),
        (0, {"goal": 8, "patience": 60_000}, False),
    ],
)
def test_a_policy_that_stays_the_same_at_about_the_goal_has_converged(changed, options, converged):
    other = [x - 0.01 for x in NEAR_MISS[:changed]] + NEAR_MISS[changed:]
    validator = validated([], **options)
    history = [card(other if k == 30 else NEAR_MISS, k * 1000) for k in range(10, 61, 10)]
    validator.best = Candidate(None, history[0])
    validator.standing = Standing(due=0, leapt_at=10_000, history=history)
    assert not validator.has_converged(59_999)
    assert validator.has_converged(60_000) is converged


def test_disasters_in_training_send_the_best_policy_back_to_be_tried():
    gambler, careful = [*[100] * 150, -1e6, 100], [50]
    validator = validated([gambler], gaps=[20_000])
    validator.witness(play([*[75] * 199, -1e6], None, range(200), None))
    validator.validate(careful, 40_000)
    assert validator.best.policy is careful


def test_only_the_closing_test_leaves_time_for_the_yardsticks():
    def noting(policy, purpose, numbers, deadline):
        deadlines.append(deadline)
        return play(policy, purpose, numbers, deadline)

    deadlines, end = [], 1e12
    at_goal, short = (Validator(Settings(), 475, noting) for _ in range(2))
    at_goal.validate([500], 100_000, end)
    assert at_goal.solved and deadlines == [pytest.approx(end)] * len(deadlines)
    short.validate([20], 100_000, end)
    short.conclude(100_000, end)
    assert deadlines[-1] == pytest.approx(end / 2, rel=0.01)


def test_a_validation_that_runs_out_of_time_changes_nothing():
    def cut(policy, purpose, numbers, deadline):
        return play(policy, purpose, [n for n in numbers if n < deadline], deadline)

    validator = validated([[1]], goal=5, play=cut)
    before = validator.standing, validator.best
    assert validator.validate([9], 2000, deadline=20) == []
    assert (validator.standing, validator.best) == before


@pytest.mark.parametrize(
    ("story", "holds"),
    [
        ("rising by 1 in 200k steps", lambda r: r.plateau <= 0.1),
        ("flat from 50k steps on", lambda r: r.plateau == 1 and r.steps < 200_000),
        ("flat from 50k steps on, and noisy", lambda r: r.far_off <= 0.1 and r.plateau == 1),
        ("flat, 0.02 below the goal", lambda r: r.solved <= 0.05),
        ("creeping past the goal", lambda r: r.solved == 1 and r.falsely_solved == 0),
        ("a goal passed early, `--steps 2e5`", lambda r: r.far_off <= 0.05 and r.solved == 1),
        ("rare disasters", lambda r: r.far_off <= 0.5 and r.falsely_solved <= 0.1),
    ],
)
def test_simulated_runs_end_as_the_docs_say(story, holds):
    found = rates(STORIES[story]._replace(longest=400_000), runs=20)
    assert holds(found), found
    assert found.covered >= 0.8
    assert abs(found.flattery) < 0.08 or story == "rare disasters"


def test_an_inherited_policy_without_scores_plays_again_and_can_be_beaten():
    validator = validated([])
    validator.inherited = Candidate([5], Scorecard(500))
    validator.validate([3], 1000)
    assert validator.champion.card.returns == [5] * 4
    validator.validate(better := [7], 2000)
    assert validator.champion.policy is better


def test_validation_waits_until_training_has_earned_its_long_episodes():
    chosen = {"hidden": (8,), "steps": 50_000, "train_freq": 64, "max_episode_steps": 4000}
    run = dqn_cli.train(lambda: Stroll(lengths=[0]), **chosen)
    steps = [row["step"] for row in read_rows(Path(run.run_dir)) if "eval/return" in row]
    assert steps == [16_000, 32_000, 50_000]
