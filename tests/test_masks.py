"""An illegal action makes `Gate` raise, so every run here also checks exploration."""

import numpy as np
import pytest
from gymnasium import spaces
from toy_envs import BRIEF, Gate, train

import dqn_cli
from dqn_cli import InputError, RunError
from dqn_cli.envs.actions import ActionLayout


@pytest.mark.parametrize("place", ["info", "observation", "method"])
def test_a_mask_holds_in_exploration_targets_evaluation_and_act(place):
    arguments = {"env_args": {"place": place}, "gamma": 0.9, "n_steps": 1}
    run = train(Gate, steps=4000, eval_every=1000, **arguments)
    policy, env = dqn_cli.load(run.last_checkpoint), Gate(place)
    first, second = env.reset()[0], env.step(0)[0]
    assert policy.spaces.mask_from == place
    np.testing.assert_allclose(policy.q_values(first), [0.9, 0.9, 10.9], atol=0.15)
    assert policy.act(second, None if place == "observation" else env.mask()) == 1
    assert policy.act(first, [True, False, False]) == 0
    assert dqn_cli.evaluate(policy, Gate, episodes=3).returns == [11, 11, 11]


class Trap(Gate):
    """Both steps look alike, so the illegal action at the second has the highest value."""

    def observe(self):
        return np.zeros(1, np.float32), {"action_mask": self.mask()}


def test_the_best_action_is_passed_over_where_it_is_illegal():
    run = train(Trap, eval_every=500, gamma=0.0)
    policy = dqn_cli.load(run.last_checkpoint)
    assert policy.q_values([0]).argmax() == 2
    assert dqn_cli.evaluate(policy, Trap, episodes=2).returns == [11, 11]


def test_a_terminal_state_is_not_asked_for_its_mask():
    class NoLastMask(Gate):
        MASKS = Gate.MASKS[:2]

    assert train(lambda: NoLastMask("method"), **BRIEF).updates


def test_an_empty_mask_is_fine_at_a_truncation():
    policy = dqn_cli.load(train(lambda: Gate(truncates=True), **BRIEF).checkpoint)
    assert np.isfinite(policy.q_values([1])).all()


def test_an_empty_mask_in_mid_episode_stops_the_run():
    class DeadEnd(Gate):
        MASKS = ([1, 1, 1], [0, 0, 0], [0, 0, 0])

    class RareDeadEnd(Gate):
        def step(self, action):
            self.MASKS = DeadEnd.MASKS if action == 2 else Gate.MASKS
            return super().step(action)

    with pytest.raises(InputError, match="allows no action"):
        train(DeadEnd)
    with pytest.raises(RunError, match=r"At step \d+, the action mask allows no action"):
        train(RareDeadEnd)


def test_a_mask_of_the_wrong_size_is_refused():
    class Short(Gate):
        MASKS = ([1, 1],) * 3

    with pytest.raises(InputError, match=r"has 2 entries\. It needs 3"):
        train(Short)


def test_act_says_once_that_it_misses_the_mask(caplog):
    policy = dqn_cli.load(train(Gate, **BRIEF).checkpoint)
    policy.act([0]), policy.act([0])
    assert caplog.text.count("Pass the mask") == 1
    with pytest.raises(InputError, match="allows no action"):
        policy.act([0], [0, 0, 0])


@pytest.mark.parametrize(
    "mask",
    [
        ([1, 0, 1], [0, 1]),  # Gymnasium's form
        [[1, 0, 1], [0, 1]],
        [1, 0, 1, 0, 1],  # sb3-contrib's
        [0, 1, 0, 0, 0, 1],
        np.array([[0, 1], [0, 0], [0, 1]]),
    ],
)
def test_masks_of_composite_actions(mask):
    actions = ActionLayout.of(spaces.MultiDiscrete([3, 2]))
    legal = np.flatnonzero(actions.legal_rows([mask])[0])
    assert [actions.decoder()(number).tolist() for number in legal] == [[0, 1], [2, 1]]


def test_taxis_mask_is_found():
    assert dqn_cli.load(train("Taxi-v4", **BRIEF).checkpoint).spaces.mask_from == "info"
