"""A VectorEnv as the whole group of copies, and `act_batch`."""

import itertools
import logging
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from run_helpers import SMALL, Walk, assert_same_weights, train, untimed

import dqn_cli
from dqn_cli.storage.logs import read_rows
from dqn_cli.training.lifecycle import open_run
from dqn_cli.training.loop import loop

MODES = pytest.mark.parametrize("mode", AutoresetMode)


def batch_of(make, mode=AutoresetMode.NEXT_STEP):
    return lambda num_envs: SyncVectorEnv([make] * num_envs, autoreset_mode=mode)


class Counter(gym.Env):
    """It shows its episode's tag, its age and the last action. A step pays the new age."""

    observation_space, action_space = spaces.Box(0, 1e6, (3,)), spaces.Discrete(2, start=5)
    taken = itertools.count()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tag, self.age = self.np_random.integers(10**6), 0
        return np.float32([self.tag, 0, 0]), {"age": 0}

    def step(self, action):
        self.age, _ = self.age + 1, next(self.taken)
        ends = action == 6 and self.age > 1
        seen = np.float32([self.tag, self.age, action])
        return seen, self.age, ends, self.age == 4, {"age": self.age}


@MODES
def test_the_replay_holds_true_steps_alone_and_only_they_are_counted(mode):
    chosen = SMALL | {"steps": 400, "eval_every": 0, "buffer_size": 1000}
    with open_run(batch_of(Counter, mode), None, chosen, None, "run", None, []) as run:
        before = next(Counter.taken)
        result, replay = loop(run), run.agent.replay
    steps = np.flatnonzero(replay.columns["back"] > 0)
    assert len(steps) == result.steps == next(Counter.taken) - before - 1
    now, later = (replay.seen_at(at)["numbers"] for at in (replay.before(steps), steps))
    action, reward, terminated = (
        replay.columns[x][steps] for x in ("action", "reward", "terminated")
    )
    np.testing.assert_array_equal(later, np.transpose([now[:, 0], now[:, 1] + 1, action + 5]))
    np.testing.assert_array_equal(reward, later[:, 1])
    np.testing.assert_array_equal(terminated, (action == 1) & (reward > 1))
    assert (~terminated & (reward == 4)).any()  # truncations, with their true final observation
    row = read_rows(Path("run"))[-1]
    assert row["train/episode_length"] == row["train/info/age"]


@MODES
def test_evaluation_counts_each_copys_first_episode(mode):
    ages = []

    def rule(observation, env):
        ages.append(observation[1])
        return 6 if observation[0] % 2 else 5

    result = dqn_cli.evaluate(rule, batch_of(Counter, mode), episodes=40)
    assert len(result.returns) == 40 and set(result.returns) == {1 + 2, 1 + 2 + 3 + 4}
    assert result.mean_length == result.info["age"]
    assert all(later in (0, age + 1) for age, later in itertools.pairwise(ages))  # one at a time


@MODES
@pytest.mark.parametrize("chosen", [{}, {"memory": True, "frame_stack": 2}], ids=str)
def test_it_resumes_exactly_and_keeps_to_its_masks(mode, chosen):
    env = batch_of(Walk, mode)
    train("whole", env, steps=700, **chosen)
    train("parts", env, steps=250, **chosen)
    for steps in 333, 700:
        dqn_cli.train(env, resume="parts", steps=steps)
    assert_same_weights("whole", "parts")
    assert untimed(read_rows(Path("whole"))) == untimed(read_rows(Path("parts")))


def test_an_id_is_batched_if_asked_and_is_solved():
    reports = []
    result = dqn_cli.train("CartPole-v1", batched=True, on_progress=reports.append)
    assert result.solved and result.goal == 475 and result.advice == []
    assert reports[0].is_batched and reports[0].settings.n_envs == 64
    assert dqn_cli.evaluate(result.checkpoint, episodes=10).mean > 400


def test_a_batch_from_too_long_ago_restarts_whole(monkeypatch, caplog):
    train("whole", batched=True, steps=600)
    train("parts", batched=True, steps=300)
    dqn_cli.train(resume="parts", steps=600)
    assert_same_weights("whole", "parts")
    monkeypatch.setattr("dqn_cli.envs.episodes.MAX_LOGGED_ACTIONS", 50)
    with caplog.at_level(logging.WARNING):
        assert dqn_cli.train(resume="parts", steps=900).steps >= 900
    assert "4 of 4 episodes could not be brought back" in caplog.text


def test_rewards_of_zero_at_resets_do_not_end_the_wait_for_a_reward():
    def costly():
        return gym.wrappers.TransformReward(gym.make("MountainCar-v0", 9), lambda reward: -1)

    train("run", batch_of(costly), steps=1000, search=False)
    assert read_rows(Path("run"))[-1]["train/epsilon"] == 1


class Doors(gym.Env):
    """Opening the door that is shown pays. The one after it is locked."""

    action_space = spaces.Dict({"door": spaces.Discrete(3), "hands": spaces.MultiDiscrete([2])})

    def __init__(self, place):
        self.place = place
        shown = {"door": spaces.Discrete(3), "note": spaces.Text(4)}
        masks = {"action_mask": spaces.MultiBinary(5)} if place == "observation" else {}
        self.observation_space = spaces.Dict(shown | masks)
        if place == "method":
            self.action_masks = self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.show()

    def step(self, action):
        assert self.action_space.contains(action) and self.mask()[action["door"]]
        reward, self.age = float(action["door"] == self.door), self.age + 1
        seen, info = self.show()
        return seen, reward, False, self.age == 5, info

    def mask(self):
        return np.int8([*(np.arange(3) != (self.door + 1) % 3), 1, 1])

    def show(self):
        self.door = self.np_random.integers(3)
        seen, mask = {"door": self.door, "note": "a"}, {"action_mask": self.mask()}
        return seen | (mask if self.place == "observation" else {}), (
            mask if self.place == "info" else {}
        )


@MODES
@pytest.mark.parametrize("place", ["observation", "info", "method"])
def test_nested_spaces_and_masks_from_each_place(mode, place):
    env = batch_of(lambda: Doors(place), mode)
    result = train("run", env, steps=1500, gamma=0, learning_rate=0.01, eval_every=1500)
    assert result.best_return == 5 and 0 < result.random_return < 5
    assert dqn_cli.evaluate("run", lambda: Doors(place), episodes=5).mean == 5


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_one_that_is_made_already_sets_the_count_and_serves_for_evaluation_too(kind):
    reports, chosen = [], {name: SMALL[name] for name in SMALL.keys() - {"n_envs"}}
    result = dqn_cli.train(kind([Walk] * 3), steps=600, on_progress=reports.append, **chosen)
    assert (reports[0].settings.n_envs, reports[0].settings.one_instance) == (3, True)
    assert result.best_episodes >= 4 and result.random_return is not None


@pytest.mark.parametrize(
    ("env", "chosen", "message"),
    [
        ("Acrobot-v1", {"batched": True}, "has no vector_entry_point"),
        (batch_of(Walk), {"max_episode_steps": 5}, "truncate its own episodes"),
        (lambda: SyncVectorEnv([Walk] * 3), {}, "has 3 copies, so n_envs cannot be 4"),
        (lambda num_envs: SyncVectorEnv([Walk] * 3), {}, "num_envs=4 made 3 copies"),
        (
            lambda num_envs: gym.wrappers.vector.NormalizeReward(batch_of(Walk)(num_envs)),
            {},
            "NormalizeReward would keep statistics",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(env, chosen, message):
    with pytest.raises(dqn_cli.InputError, match=message):
        train("run", env, steps=200, **chosen)
    assert not Path("run").exists()


class Undeclared(gym.vector.VectorEnv):
    """It resets within the step, and does not say so."""

    single_observation_space, single_action_space = spaces.Discrete(1), spaces.Discrete(2)

    def __init__(self, num_envs):
        self.num_envs, self.metadata = num_envs, {}  # ale-py writes to the base class's

    def reset(self, *, seed=None, options=None):
        return np.zeros(self.num_envs, int), {}

    def step(self, actions):
        return actions * 0, actions * 0 + 1.0, actions == 0, actions < 0, {}


def test_a_mode_that_was_wrongly_assumed_is_found_out():
    with pytest.raises(dqn_cli.InputError, match="autoreset_mode"):
        train("run", Undeclared, steps=200)


@pytest.mark.parametrize("chosen", [{}, {"memory": True}, {"frame_stack": 3}], ids=str)
def test_act_batch_matches_act_across_episodes(chosen):
    file = train("run", Walk, steps=400, **chosen).last_checkpoint
    together, apart = dqn_cli.load(file), [dqn_cli.load(file) for _ in range(5)]
    env = batch_of(Walk, AutoresetMode.SAME_STEP)(5)
    (observations, info), taken = env.reset(seed=0), set()
    for _ in range(40):
        masks = info["action_mask"]
        actions = together.act_batch(observations, masks)
        assert actions.tolist() == list(map(dqn_cli.Policy.act, apart, observations, masks))
        observations, _, terminated, truncated, info = env.step(actions)
        together.reset(over := terminated | truncated)
        for policy in itertools.compress(apart, over):
            policy.reset()
        taken |= {*actions.tolist()}
    assert len(taken) > 1
    if chosen:
        with pytest.raises(dqn_cli.InputError, match="remembers 5 episodes, and was given 2"):
            together.act_batch(observations[:2])


@pytest.mark.parametrize("reading", ["joint", "parts"])
def test_act_batch_takes_a_list_or_a_nested_batch(reading):
    def make():
        return Doors("observation")

    policy = dqn_cli.load(train("run", make, steps=300, read_actions=reading).last_checkpoint)
    env = batch_of(make)(6)
    batch, _ = env.reset(seed=1)
    listed = list(gym.vector.utils.iterate(env.observation_space, batch))
    for given in batch, listed:
        actions = policy.act_batch(given)
        assert env.action_space.contains(actions)
        each = list(gym.vector.utils.iterate(env.action_space, actions))
        np.testing.assert_equal(each, list(map(policy.act, listed)))
    with pytest.raises(dqn_cli.InputError, match="2 masks for 6 observations"):
        policy.act_batch(batch, np.ones((2, 5)))


def test_act_batch_takes_the_masks_that_call_gives_and_a_row_that_is_over():
    policy = dqn_cli.load(train("run", lambda: Doors("method"), steps=300).last_checkpoint)
    env = batch_of(lambda: Doors("method"))(5)  # as many as a mask has flags
    batch, _ = env.reset(seed=1)
    masks = env.call("action_masks")
    wanted = policy.act_batch(batch, np.array(masks))
    np.testing.assert_equal(policy.act_batch(batch, masks), wanted)
    over = policy.act_batch(batch, [masks[0] * 0, *masks[1:]])
    assert env.action_space.contains(over) and (over["door"] == wanted["door"])[1:].all()
