"""The GPU path: without a GPU on tensors that hold no data, and with one for real."""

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

import dqn_cli
from dqn_cli import engines
from dqn_cli.agent.agent import Agent
from dqn_cli.engines import torch_engine
from dqn_cli.engines.architecture import Architecture
from dqn_cli.engines.base import Device
from dqn_cli.engines.torch_device import Staging, TorchDevice
from dqn_cli.envs.actions import ActionLayout
from dqn_cli.envs.group import Spaces
from dqn_cli.envs.observations import ObservationLayout
from dqn_cli.settings import Settings, loading
from dqn_cli.storage.logs import read_rows
from dqn_cli.training import choices
from dqn_cli.training.lifecycle import open_run

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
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


def test_gpu_defaults_are_asked_for_yield_to_flags_and_need_pictures():
    with closing(choices.open_task("ALE/Pong-v5", {})) as task:
        usual = choices.resolve(task, {})
        textbook = choices.resolve(task, loading.gather({"preset": "dqn"}))
        large = choices.resolve(task, {"gpu_defaults": True, "batch_size": 100})
    assert (usual.n_envs, usual.cuda_graph, usual.bfloat16) == (16, False, None)
    assert (large.n_envs, large.cuda_graph, large.bfloat16) == (128, True, True)
    assert large.batch_size == 100
    assert (usual.hidden, textbook.hidden, textbook.convolutions) == ((256, 256), (512,), "nature")
    with pytest.raises(dqn_cli.InputError, match="for pictures"):
        dqn_cli.train("CartPole-v1", gpu_defaults=True)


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


@pytest.mark.gpu
@needs_cuda
@pytest.mark.parametrize("cuda_graph", [False, True])
@pytest.mark.parametrize("preset", [None, "prioritized", "c51"])
def test_cuda_learns_what_the_cpu_does(preset, cuda_graph):
    chosen = {"preset": preset, "steps": 800, "learning_starts": 400, "eval_every": 0}
    chosen |= {"exploration_final_eps": 1, "learning_rate": 1e-4, "n_steps": 1}
    on_cpu = load_file(dqn_cli.train("Taxi-v4", **chosen).checkpoint)
    run = dqn_cli.train("Taxi-v4", device="cuda", cuda_graph=cuda_graph, **chosen)
    for key, values in load_file(run.checkpoint).items():
        assert np.abs(values - on_cpu[key]).sum() <= 2e-4 * values.size, key
    assert dqn_cli.train(resume=run.run_dir, steps=1200, device="cpu").steps == 1200


@pytest.mark.gpu
@needs_cuda
@pytest.mark.parametrize("cuda_graph", [False, True])
def test_pong_runs_on_cuda(cuda_graph):
    chosen = {"preset": "rainbow", "steps": 2000, "learning_starts": 1000, "eval_every": 0}
    run = dqn_cli.train("ALE/Pong-v5", cuda_graph=cuda_graph, train_freq=4, **chosen)
    assert (run.device, run.updates) == ("cuda", 250)
    assert np.isfinite(dqn_cli.load(run.checkpoint).q_values(np.zeros((84, 84), np.uint8))).all()


@pytest.mark.gpu
@needs_cuda
def test_captured_acting_follows_the_weights_and_the_frames():
    chosen = {"gpu_defaults": True, "device": "cuda", "n_envs": 8, "buffer_size": 2000}
    with open_run("ALE/Pong-v5", None, chosen | {"learning_starts": 64}, *[None] * 3, []) as run:
        agent = run.agent
        for _ in range(40):
            run.episodes.start_step(agent.actions)
            agent.act(step := run.episodes.finish_step())
            agent.store(step)
            agent.learn()
            uncaptured = agent.q.engine.predict("online", agent.actor.inputs)[..., 0].cpu()
            np.testing.assert_allclose(agent.actor.outputs(), uncaptured, atol=0.02)
        assert agent.learner.updates == 8


@pytest.mark.gpu
@needs_cuda
def test_a_replay_on_cuda_is_made_of_gpu_tensors_and_must_fit():
    replay = dqn_cli.ReplayBuffer(16, MIXED["numbers"], device="cuda")
    replay.add([1, 2, 3], 0, 1.0, [4, 5, 6], False, False)
    assert all(part.is_cuda for part in replay.sample(2))
    with pytest.raises(dqn_cli.InputError, match="--buffer-size"):
        dqn_cli.ReplayBuffer(10**9, MIXED["image"], device="cuda")
