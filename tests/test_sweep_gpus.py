"""A run on a cluster reserves the GPU that it uses, and uses no other. Ray is a mock here."""

import os
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
from run_helpers import train

import dqn_cli
from dqn_cli.experiments.sweep.cluster import node, transfer
from dqn_cli.experiments.sweep.cluster import pool as ray_pool
from dqn_cli.experiments.sweep.jobs import Job

WITH_GPUS, WITHOUT = {"CPU": 4, "GPU": 2}, {"CPU": 8}


def pictures():
    space = gym.spaces.Box(0, 255, (40, 40, 3), np.uint8)
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda _: space.low, space)


def broken():
    raise OSError("no simulator")


def job(factory=None, **settings):
    one_core = {"env": "CartPole-v1", "threads": 1, "workers": 0}
    one_core |= {"env": f"<{factory.__name__}>"} if factory else {}
    return Job("run", Path("run"), one_core | settings, factory)


@pytest.fixture
def reserved(monkeypatch):
    """How many GPUs each job reserves in a cluster of these nodes."""

    def place(nodes, *jobs):
        ray = mock.Mock()
        ray.nodes.return_value = [{"Alive": True, "Resources": has} for has in nodes]
        monkeypatch.setattr(ray_pool, "import_extra", lambda *_: ray)
        pool, options = ray_pool.RayPool("auto", None), ray.remote().options
        for each in jobs:
            pool.start(each)
        counts = [call.kwargs["num_gpus"] for call in options.call_args_list]
        assert [call.args[-1] for call in options().remote().start.remote.call_args_list] == counts
        return counts

    return place


def test_only_the_runs_that_would_pick_a_gpu_reserve_one(reserved):
    heavy = [job(pictures), job(pictures, seed=1), job(hidden=(2048, 2048)), job(device="mps")]
    light = [job(), job(hidden=(2048, 2048), engine="compiled"), job(pictures, device="cpu")]
    assert reserved([WITHOUT, WITH_GPUS], *heavy) == [1, 1, 1, 1]
    assert reserved([WITHOUT, WITH_GPUS], *light, job(broken)) == [0] * 4


def test_no_run_waits_for_a_gpu_unless_it_names_one(reserved, caplog):
    assert reserved([WITHOUT], job(pictures)) == [0]
    assert reserved([WITHOUT, WITH_GPUS], job(pictures, threads=8)) == [0]
    assert not caplog.text
    assert reserved([WITHOUT], job(device="cuda")) == [1]
    assert "Waiting for a node with 1 CPU and 1 GPU" in caplog.text


def test_a_resumed_run_reserves_the_device_that_it_had(reserved):
    train("run", steps=120)
    assert reserved([WITH_GPUS], job(pictures)) == [0]
    stored = Path("run/config.yaml")
    stored.write_text(stored.read_text().replace('"cpu"', '"cuda"'))
    assert reserved([WITH_GPUS], job()) == [1]


@pytest.mark.parametrize(("gpu", "visible", "device"), [(True, "1", None), (False, "-1", "cpu")])
def test_a_run_sees_a_gpu_only_if_it_reserved_one(gpu, visible, device, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    monkeypatch.setattr(node, "LocalPool", pool := mock.Mock())
    node.NodeRun().start(dqn_cli.__version__, job(), transfer.pack(job()), gpu)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == visible
    assert pool().start.call_args.args[0].settings.get("device") == device
