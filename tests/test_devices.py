"""The GPU path without a GPU: on tensors that hold no data, and on those of the CPU."""

import re
import sys
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from board_envs import Coins, Gaps
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from torch._subclasses.fake_tensor import FakeTensorMode
from toy_envs import Quiz

import dqn_cli
from dqn_cli import engines
from dqn_cli.agent.agent import Agent
from dqn_cli.engines import torch_device, torch_engine
from dqn_cli.engines.architecture import Architecture
from dqn_cli.engines.base import Device
from dqn_cli.engines.torch_device import Staging, TorchDevice
from dqn_cli.envs.actions import ActionLayout
from dqn_cli.envs.episodes import Episodes
from dqn_cli.envs.group import Spaces
from dqn_cli.envs.observations import ObservationLayout
from dqn_cli.settings import Settings, defaults, loading
from dqn_cli.storage.logs import read_rows
from dqn_cli.training import choices
from dqn_cli.training.lifecycle import open_run

MIXED = gym.spaces.Dict(
    image=gym.spaces.Box(0, 255, (40, 40, 3), np.uint8),
    numbers=gym.spaces.Box(0, 1, (3,)),
    room=gym.spaces.Discrete(5),
)


@pytest.mark.parametrize("data", ["", "log-v0"])
@pytest.mark.parametrize("preset", ["default", "dqn", "qr", "munchausen", "rainbow"])
def test_an_update_stays_on_its_device_and_never_waits_for_the_host(preset, data, monkeypatch):
    """A fake tensor raises if it meets one from another device, or if its value is read."""
    chosen = loading.gather({"preset": preset, "n_envs": 1, "frame_stack": 2, "buffer_size": 64})
    chosen |= {"data": data, "engine": "torch", "device": "meta", "hidden": (8,), "batch_size": 4}
    settings = Settings(**chosen)
    spaces = Spaces(ObservationLayout.of(MIXED), ActionLayout.of(gym.spaces.Discrete(3)), "info")
    agent = Agent(engines.build(Architecture.of(spaces, settings), settings), spaces, settings)
    observation = spaces.observations.encode([MIXED.sample()]) | {"mask": np.ones((1, 3), bool)}
    assert_stays_on_its_device(agent, observation, 0, monkeypatch)


@pytest.mark.parametrize("in_parts", [False, True])
def test_so_does_one_that_mirrors_blurs_and_widens_gaps(in_parts, monkeypatch):
    env = Coins("float codes")
    chosen = {"blur_recorded": True, "advantage_learning": 0.5, "n_envs": 1, "buffer_size": 64}
    settings = Settings(**chosen, engine="torch", device="meta", hidden=(8,), batch_size=16)
    spaces = choices.open_task(env, {}).spaces
    if in_parts:
        parts = ActionLayout.of(gym.spaces.MultiDiscrete([2, 3]), reading="parts")
        spaces = Spaces(spaces.observations, parts)
    agent = Agent(engines.build(Architecture.of(spaces, settings), settings), spaces, settings)
    observation = spaces.observations.encode([env.reset()[0]])
    assert_stays_on_its_device(agent, observation, [0, 2] if in_parts else 0, monkeypatch)


def assert_stays_on_its_device(agent, observation, action, monkeypatch):
    for _ in range(5):
        agent.replay.add(observation, action, 1.0, observation, False, False)
    agent.replay.logged = 3
    # There is no fused Adam for this device, so its call is only checked for where its tensors lie.
    calls = []
    monkeypatch.setattr(torch_engine, "adam", lambda *lists, **_: calls.append(lists))
    with FakeTensorMode(allow_non_fake_inputs=True):
        agent.learner._update(2)
    assert len(calls) == 2
    assert {tensor.device.type for tensors in calls[0] for tensor in tensors} == {"meta"}


@pytest.mark.parametrize("preset", ["default", "munchausen", "rainbow"])
def test_the_loop_on_tensors_learns_what_it_does_on_arrays(preset, monkeypatch):
    chosen = {"preset": preset, "engine": "torch", "hidden": (16,), "frame_stack": 2, "atoms": 11}
    chosen |= {"learning_starts": 300, "buffer_size": 400, "learning_rate": 1e-4, "eval_every": 0}
    on_arrays = load_file(dqn_cli.train("Taxi-v4", steps=560, **chosen).checkpoint)
    monkeypatch.setattr(torch_engine, "_device", lambda settings: TorchDevice("cpu"))
    half = dqn_cli.train("Taxi-v4", steps=480, **chosen)
    for key, values in load_file(dqn_cli.train(resume=half.run_dir, steps=560).checkpoint).items():
        np.testing.assert_allclose(values, on_arrays[key], atol=2e-4, err_msg=key)


def test_mirroring_on_tensors_learns_what_it_does_on_arrays(monkeypatch):
    chosen = {"engine": "torch", "hidden": (16,), "learning_starts": 300, "eval_every": 0}
    on_arrays = load_file(dqn_cli.train(Gaps, steps=400, **chosen).checkpoint)
    monkeypatch.setattr(torch_engine, "_device", lambda settings: TorchDevice("cpu"))
    for key, values in load_file(dqn_cli.train(Gaps, steps=400, **chosen).checkpoint).items():
        np.testing.assert_allclose(values, on_arrays[key], atol=2e-4, err_msg=key)


@pytest.mark.parametrize("chosen", [{"memory": True}, {"memory": True, "frame_stack": 2}, {}])
def test_memory_masks_and_search_work_on_tensors_as_on_arrays(chosen, monkeypatch):
    chosen |= {"engine": "torch", "hidden": (16,), "learning_starts": 100, "learning_rate": 1e-5}
    chosen |= {"exploration_steps": 1, "max_episode_steps": 5, "steps": 1200}
    on_arrays = dqn_cli.train("Taxi-v4", **chosen)
    monkeypatch.setattr(torch_engine, "_device", lambda settings: TorchDevice("cpu"))
    on_tensors = dqn_cli.train("Taxi-v4", **chosen)
    assert on_tensors.best_return == on_arrays.best_return
    assert "search/found" in read_rows(Path(on_tensors.run_dir))[-1]


class Counting(TorchDevice):
    uploaded = 0

    def put(self, values):
        self.uploaded += values.nbytes if isinstance(values, np.ndarray) else 0
        return super().put(values)


def test_a_step_uploads_each_new_frame_once_and_no_stack(monkeypatch):
    monkeypatch.setattr(torch_engine, "_device", lambda settings: Counting("cpu"))
    chosen = {"n_envs": 3, "buffer_size": 200, "hidden": 8, "eval_every": 0}
    with open_run("ALE/Pong-v5", None, chosen, None, None, None, []) as run:
        agent, uploaded = run.agent, []
        for _ in range(4):
            run.episodes.start_step(agent.actions)
            agent.act(step := run.episodes.finish_step())
            agent.store(step)
            uploaded.append(agent.q.engine.device.uploaded)
    assert np.diff(uploaded).tolist() == [3 * 84 * 84] * 3


@given(st.lists(st.tuples(st.integers(1, 30), st.sampled_from("?Bfl")), max_size=40))
def test_pinned_memory_is_not_overwritten_while_an_upload_may_read_it(uploads):
    """Here an upload reads as late as it can: only when the host waits for a later event."""
    pending, halves = [], torch.zeros(2, 256, dtype=torch.uint8)

    class Event:
        before = ()

        def record(self):
            self.before = pending.copy()

        def synchronize(self):
            for upload in self.before:
                upload["done"] = True

    staging, rng = Staging(halves, Event), np.random.default_rng(0)
    for size, dtype in uploads:
        values = torch.from_numpy(rng.integers(100, size=(size, 2)).astype(dtype))[:, 0]
        pending.append({"staged": staging.copy_of(values), "values": values, "done": False})
        assert all(x["done"] or x["staged"].equal(x["values"]) for x in pending)


@pytest.fixture
def with_cuda(monkeypatch):
    monkeypatch.setattr(torch_device, "available_devices", lambda: ["cuda", "cpu"])


def resolved(env, **chosen):
    with closing(choices.open_task(env, {})) as task:
        return choices.resolve(task, loading.gather(chosen))


def pictures():
    return Quiz(MIXED["image"], [MIXED["image"].low, MIXED["image"].high])


def test_gpu_defaults_are_asked_for_and_yield_to_flags(with_cuda, monkeypatch):
    usual, large = resolved(pictures), resolved(pictures, gpu_defaults=True, batch_size=100)
    assert (usual.device, usual.captures, usual.n_envs) == ("cuda", False, 16)
    assert (large.captures, large.n_envs, large.batch_size) == (True, 64, 100)
    for has_it in True, False:
        monkeypatch.setattr(torch_engine, "has_bfloat16", lambda name, has_it=has_it: has_it)
        assert [*map(torch_engine._in_bfloat16, (usual, large))] == [False, has_it]


def test_a_slow_environment_evaluates_less_even_if_it_shows_pictures(monkeypatch):
    monkeypatch.setattr(defaults, "SLOW_STEP", 0)
    assert [resolved(pictures, **x).eval_share for x in ({}, {"eval_share": 1})] == [0.06, 1]


def test_the_defaults_for_pictures_follow_the_preset_and_the_hardware():
    usual, textbook, large = (
        resolved(pictures, device="cpu", **chosen)
        for chosen in ({}, {"preset": "dqn"}, {"gpu_defaults": True})
    )
    assert (usual.n_envs, large.n_envs, large.captures) == (16, 64, False)
    assert (usual.hidden, textbook.hidden, textbook.convolutions) == ((256, 256), (512,), "nature")
    assert usual.prioritized and not textbook.prioritized
    with pytest.raises(dqn_cli.InputError, match="for pictures"):
        dqn_cli.train("CartPole-v1", gpu_defaults=True)


@pytest.mark.parametrize(("for_gpu", "seeds", "restarted"), [(False, 5, []), (True, 1, [0])])
def test_a_gpu_never_waits_for_a_slow_seed_so_a_late_resume_restarts(for_gpu, seeds, restarted):
    def episodes():
        group = choices.open_task(lambda: Quiz(gym.spaces.Discrete(2), [0, 1]), {}).open(1)
        group.seed_lasts = 5
        return Episodes(group, Settings(gpu_defaults=for_gpu))

    unbroken, resumed = episodes(), episodes()
    unbroken.start()
    for _ in range(22):
        unbroken.start_step([0])
        unbroken.finish_step()
    resumed.restore(unbroken.state())
    assert (unbroken.state().seeds_drawn, resumed.bring_back()) == (seeds, restarted)


def test_one_capture_serves_all_smaller_batches_if_rows_are_independent(monkeypatch):
    """The stand-in for a graph, like a real one, always computes on its first shape."""
    made = []

    def graph(function, tensors):
        made.append(len(own := tensors["x"].clone()))

        def replay(tensors):
            own[: len(tensors["x"])] = tensors["x"]
            return function({"x": own})

        return replay

    monkeypatch.setattr(torch_device, "_Graph", graph)
    device = TorchDevice("cpu")
    device._graph = True
    for row_by_row, captured in (True, [3, 5]), (False, [3, 2, 5, 1]):
        made.clear()
        doubled = device.compile(lambda arrays: 2 * arrays["x"], row_by_row)
        for rows in 3, 2, 5, 3, 1:
            assert doubled({"x": np.full(rows, rows)}).tolist() == [2 * rows] * rows
        assert made == captured
        doubled({"x": np.ones(1), "mask": np.ones(1)})
        assert made == [*captured, 1]


class Roomy(Device):
    """A device with the name and the free memory that it is given, whose arrays take none."""

    def __init__(self, name, free=10**12):
        self.name, self.free_bytes = name, lambda: free

    def zeros(self, shape, dtype):
        return np.broadcast_to(np.zeros((), dtype), shape)


@pytest.mark.parametrize("free", [10**12, 4 * 10**9, 10**9])
def test_a_replay_that_mps_cannot_read_is_refused_with_a_size_that_fits(free):
    with pytest.raises(dqn_cli.InputError) as caught:
        dqn_cli.ReplayBuffer(10**6, MIXED, device=Roomy("mps", free))
    size = int(re.search(r"--buffer-size (\d+)", str(caught.value))[1])
    replay = dqn_cli.ReplayBuffer(size, MIXED, device=Roomy("mps", free))
    assert min(free, 2**31) / 2 < replay.observations["image"].size < 2**31


def test_only_mps_limits_an_array_and_it_counts_elements():
    pixels, most = gym.spaces.Box(0, 1, (64, 64), np.float32), 2**31 // 64**2 - 1
    assert dqn_cli.ReplayBuffer(most, pixels, device=Roomy("mps")).capacity == most
    assert dqn_cli.ReplayBuffer(most + 1, pixels, device=Roomy("cuda")).capacity == most + 1
    with pytest.raises(dqn_cli.InputError, match=f"--buffer-size {most} "):
        dqn_cli.ReplayBuffer(most + 1, pixels, device=Roomy("mps"))


@pytest.mark.parametrize("shape", [(84, 84, 1), (96, 96, 3), (210, 160, 3)])
def test_the_default_replay_of_a_mac_fits_mps(shape, monkeypatch):
    def make():
        env = gym.make("CartPole-v1")
        space = gym.spaces.Box(0, 255, shape, np.uint8)
        return gym.wrappers.TransformObservation(env, lambda _: space.low, space)

    with closing(choices.open_task(make, {})) as task, monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        size = choices.resolve(task, {"device": "cpu"}).buffer_size
    replay = dqn_cli.ReplayBuffer(size, task.spaces.fields, device=Roomy("mps"))
    assert 0.95 * 2**31 < replay.observations["image0"].size < 2**31
