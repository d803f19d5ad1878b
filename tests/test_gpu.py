"""The GPU path on a real GPU."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from board_envs import Coins, Gaps
from log_helpers import play
from safetensors.numpy import load_file
from toy_envs import Gate, Quiz, Recall, assert_same_weights, train

import dqn_cli
from benchmarks.tasks.dispatch import Dispatch
from benchmarks.tasks.inventory import Inventory
from benchmarks.tasks.stock import Stock
from dqn_cli.engines.torch_device import TorchDevice
from dqn_cli.training.lifecycle import open_run

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]
CUDA = "cuda"
SCREEN = gym.spaces.Box(0, 255, (40, 40, 3), np.uint8)
STALLED = {"exploration_steps": 1, "learning_starts": 100, "max_episode_steps": 5, "steps": 1200}


def pictures():
    return Quiz(
        SCREEN, list(np.random.default_rng(0).integers(256, size=(2, 40, 40, 3), dtype="u1"))
    )


KINDS = {
    "masks": (Gate, {}),
    "tables": ("Taxi-v4", {"preset": "c51", "prioritized": True}),
    "quantiles": ("CartPole-v1", {"preset": "qr"}),
    "munchausen": ("CartPole-v1", {"preset": "munchausen"}),
    "memory": (Recall, {"memory": True}),
    "search": ("Taxi-v4", STALLED),
    "player": (lambda: Coins("float codes"), {}),
    "mirrors": (Gaps, {}),
    "list": (Dispatch, {}),
    "parts": (Inventory, {}),
    "blur": (Stock, {"blur_recorded": True}),
    "pictures": (pictures, {"frame_stack": 2}),
    "residual": (pictures, {"convolutions": "residual"}),
}


@pytest.mark.parametrize("cuda_graph", [False, True])
@pytest.mark.parametrize("preset", [None, "prioritized", "c51"])
def test_cuda_learns_what_the_cpu_does(preset, cuda_graph):
    chosen = {"preset": preset, "steps": 800, "learning_starts": 400, "eval_every": 0}
    chosen |= {"exploration_final_eps": 1, "learning_rate": 1e-4, "n_steps": 1}
    on_cpu = load_file(dqn_cli.train("Taxi-v4", **chosen).checkpoint)
    run = dqn_cli.train("Taxi-v4", device=CUDA, cuda_graph=cuda_graph, **chosen)
    for key, values in load_file(run.checkpoint).items():
        assert np.abs(values - on_cpu[key]).sum() <= 2e-4 * values.size, key
    assert dqn_cli.train(resume=run.run_dir, steps=1200, device="cpu").steps == 1200


@pytest.mark.parametrize("kind", KINDS)
def test_a_seed_gives_one_run_whether_it_is_captured_or_not(kind):
    env, chosen = KINDS[kind]
    chosen = {"device": CUDA, "steps": 640} | chosen
    assert_same_weights(*(train(env, cuda_graph=captured, **chosen) for captured in (True, False)))


@pytest.mark.parametrize("env", [None, "CartPole-v1"])
def test_so_does_learning_from_a_log(env):
    pytest.importorskip("minari")
    play("CartPole-v1", episodes=20)
    chosen = {"data": "log-v0", "device": CUDA, "steps": 200, "hidden": 32}
    runs = (dqn_cli.train(env, cuda_graph=captured, **chosen) for captured in (True, False))
    assert_same_weights(*runs)


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_pong_runs_on_cuda(cuda_graph):
    chosen = {"preset": "rainbow", "steps": 2000, "learning_starts": 1000, "eval_every": 0}
    run = dqn_cli.train("ALE/Pong-v5", cuda_graph=cuda_graph, train_freq=4, **chosen)
    assert (run.device, run.updates) == (CUDA, 250)
    assert np.isfinite(dqn_cli.load(run.checkpoint).q_values(np.zeros((84, 84), np.uint8))).all()


@pytest.mark.parametrize("preset", [None, "rainbow"])
def test_pong_resumes_exactly(preset):
    chosen = {"preset": preset, "n_envs": 4, "batch_size": 32, "max_episode_steps": 100}
    chosen |= {"gpu_defaults": True, "device": CUDA}
    whole, half = (train("ALE/Pong-v5", steps=steps, **chosen) for steps in (800, 400))
    assert_same_weights(whole, dqn_cli.train(resume=half.run_dir, steps=800))
    assert np.isfinite(dqn_cli.load(whole.checkpoint).q_values(np.zeros((84, 84), "u1"))).all()


def test_pictures_go_to_the_gpu_unasked_and_are_learnt():
    run = dqn_cli.train(pictures, steps=8000)
    assert run.device == CUDA
    assert run.best_return == dqn_cli.evaluate(run.checkpoint, pictures, device=CUDA).mean == 1


def test_captured_acting_follows_the_weights_and_the_frames_for_any_number_of_rows():
    chosen = {"gpu_defaults": True, "n_envs": 8, "buffer_size": 2000, "learning_starts": 64}
    with open_run("ALE/Pong-v5", None, chosen | {"eval_every": 0}, *[None] * 3, []) as run:
        agent = run.agent
        for step_number in range(40):
            run.episodes.start_step(agent.actions)
            agent.act(step := run.episodes.finish_step())
            agent.store(step)
            agent.learn()
            inputs = {name: x[step_number % 8 :] for name, x in agent.actor.inputs.items()}
            uncaptured = agent.q.engine.predict("online", inputs)[..., 0].cpu()
            np.testing.assert_allclose(agent.q.values("online", inputs), uncaptured, atol=0.02)
        assert agent.learner.updates == 8


def test_a_network_may_branch_on_its_input(tmp_path):
    (tmp_path / "own.py").write_text(
        "import torch\n"
        "class Branching(torch.nn.Module):\n"
        "    def __init__(self, shape):\n"
        "        super().__init__()\n"
        "    def forward(self, x):\n"
        "        return x if x.sum() > 0 else -x\n"
    )
    assert train("CartPole-v1", network="own.py:Branching", steps=400).device == CUDA


def test_the_replay_of_an_earlier_run_counts_as_free():
    device = TorchDevice(CUDA)
    train(pictures, steps=240, buffer_size=200_000)
    device.free_bytes()
    assert torch.cuda.memory_reserved() < 200_000 * 40 * 40 * 3


def test_a_replay_on_cuda_is_made_of_gpu_tensors_and_must_fit():
    replay = dqn_cli.ReplayBuffer(16, gym.spaces.Box(0, 1, (3,)), device=CUDA)
    replay.add([1, 2, 3], 0, 1.0, [4, 5, 6], False, False)
    assert all(part.is_cuda for part in replay.sample(2))
    with pytest.raises(dqn_cli.InputError, match="--buffer-size"):
        dqn_cli.ReplayBuffer(10**9, SCREEN, device=CUDA)
