"""Which policy is kept, and when it is called solved."""

import itertools

import numpy as np
import pytest

import dqn_cli
from dqn_cli.envs.episodes import Episode
from dqn_cli.settings import Settings
from dqn_cli.training.judge import Judge


def policy(*returns):
    """Episode i returns returns[i], and the last of them from there on."""
    return lambda numbers: [Episode(returns[min(i, len(returns) - 1)], 100, {}) for i in numbers]


def judged(policies, goal=None, gaps=None):
    """The judge, and the index of the policy that it kept."""
    judge, kept = Judge(), 0
    for number, steps in enumerate(itertools.accumulate(gaps or [1000] * len(policies))):
        if judge.try_policy(policies[number], policies[kept], steps, goal, Settings())[1]:
            kept = number
    return judge, kept


def test_a_poor_policy_costs_four_episodes_and_a_solution_sixty_four():
    assert len(judged([policy(20)], goal=475)[0].best) == 4
    judge, _ = judged([policy(20), policy(500)], goal=475)
    assert (judge.solved, len(judge.best)) == (True, 64)


def test_a_failure_after_many_successes_is_noticed():
    assert not judged([policy(*[500] * 32, 0, 0, 0, 500)], goal=475)[0].solved


def test_a_lucky_start_does_not_unseat_a_long_record():
    assert judged([policy(5), policy(9, 9, 9, 9, 0)], gaps=[20_000, 1000])[1] == 0


def test_a_lucky_best_is_found_out_on_more_episodes():
    assert judged([policy(9, 9, 9, 9, 0), policy(5)], gaps=[1000, 20_000])[1] == 1


def test_a_longer_trial_of_a_worse_policy_does_not_win():
    assert (
        judged([policy(500, 500, 500, 300), policy(500, 500, 500, 100)], gaps=[1000, 9000])[1] == 0
    )


def test_of_equals_the_later_is_kept_and_the_run_stalls():
    judge, kept = judged([policy(1), policy(2), policy(2), policy(2)])
    assert kept == 3
    assert [judge.stalled(steps, patience=3000) for steps in (4999, 5000)] == [False, True]


def test_solved_holds_on_fresh_episodes_nineteen_times_in_twenty():
    """Policies that improve slowly, tried until one passes: the case that flatters most."""
    rng, held = np.random.default_rng(0), []
    for _ in range(100):
        judge, mean = Judge(), 170
        while not judge.solved:
            mean += 2
            play = policy(*rng.normal(mean, 50, 200))
            judge.try_policy(play, policy(0), mean, 200, Settings())
        held.append(rng.normal(mean, 50, 100).mean() >= 200)
    assert sum(held) >= 95


@pytest.mark.parametrize("cut", ["eval_max_steps", "max_episode_steps"])
def test_episodes_cut_short_never_pass_the_threshold(cut):
    assert dqn_cli.train("MountainCar-v0", steps=1500, **{cut: 100}).solved is None
