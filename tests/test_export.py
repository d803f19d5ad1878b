import dataclasses
import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import dqn_cli
from dqn_cli.cli import export_command
from dqn_cli.errors import InputError
from dqn_cli.export import export

OWN_NETWORKS = """
from torch import nn

def features(shape):
    return nn.Sequential(nn.Linear(shape[0], 5), nn.BatchNorm1d(5), nn.Dropout(0.5), nn.Tanh())

class Branching(nn.Module):
    def __init__(self, shape):
        super().__init__()

    def forward(self, x):
        return x if x.sum() > 0 else -x
"""
FLAT = Box(np.float64([-1e-3, 0, 500]), np.float64([1e-3, 1, 9000]), dtype=np.float64)


class Noise(gym.Env):
    def __init__(self, space, actions):
        self.observation_space, self.action_space = space, actions

    def reset(self, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 50.0 + 9 * np.sum(action), True, False, {}


def trained(space=FLAT, actions=None, **settings):
    """A few updates, so that the normalisation and the unit of reward are not the defaults."""
    small = {"hidden": (8, 8), "n_envs": 1, "learning_starts": 20, "batch_size": 4, "steps": 32}
    small |= {"buffer_size": 100, "eval_every": 0, "engine": "torch", "threads": 1, "workers": 0}
    run = dqn_cli.train(lambda: Noise(space, actions or Discrete(3, start=-1)), **small | settings)
    return run.last_checkpoint


def pick(observation, name):
    for key in name.removeprefix("observation").split("."):
        if key:
            observation = observation[int(key) if key.isdigit() else key]
    return observation


def assert_agrees(checkpoint, space, names, network=None):
    """ONNX Runtime against the loaded policy, which stacks and encodes in its own way."""
    model = export(checkpoint, "policy.onnx", network=network)
    onnx.checker.check_model("policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    assert [port.name for port in session.get_inputs()] == list(model.inputs) == names
    assert {port.shape[0] for port in (*session.get_inputs(), *session.get_outputs())} == {"batch"}
    policy = dqn_cli.load(checkpoint, network=network)
    assert policy.q.head.unit != 1 or policy.settings.head == "categorical"
    depth = policy.settings.frame_stack
    space.seed(0)
    for rows in (1, 7):
        stacks = [[space.sample() for _ in range(depth)] for _ in range(rows)]
        wanted = []
        for *earlier, latest in stacks:
            policy.reset()
            for observation in earlier:
                policy.act(observation)
            wanted.append(policy.q_values(latest))
        feed = {}
        for name, port in model.inputs.items():
            values = [[pick(observation, name) for observation in stack] for stack in stacks]
            feed[name] = np.array(values, port.dtype).reshape(rows, *port.shape[1:])
        (found,) = session.run(["q_values"], feed)
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, wanted, atol=1e-4 * np.abs(wanted).max())
    return session


def test_discrete_observation_and_quantile_head():
    space = Discrete(4, start=10)
    session = assert_agrees(trained(space, head="quantile", atoms=5), space, ["observation"])
    assert json.loads(session.get_modelmeta().custom_metadata_map["actions"]) == [-1, 0, 1]
    for outside in (9, 14):
        with pytest.raises(Exception, match=r"(?i)invalid index|out of"):
            session.run(None, {"observation": np.array([outside])})


def test_tuple_with_noisy_layers_and_categorical_head():
    space = Tuple([Discrete(3), FLAT])
    checkpoint = trained(space, head="categorical", atoms=5, noisy=True, dueling=False)
    assert_agrees(checkpoint, space, ["observation.0", "observation.1"])


def test_stacked_nested_dict_whose_keys_are_names_of_operations():
    parts = {"b": MultiDiscrete([[2, 3], [4, 5]]), "a": Tuple([MultiBinary((2, 2)), Discrete(3)])}
    space = Dict(relu=FLAT, inner=Dict(parts), linear=Box(0, 255, (7, 7, 3), np.uint8))
    checkpoint = trained(space, MultiDiscrete([2, 2]), frame_stack=3)
    names = ["inner.a.0", "inner.a.1", "inner.b", "linear", "relu"]
    metadata = assert_agrees(checkpoint, space, names).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["actions"]) == [[0, 0], [0, 1], [1, 0], [1, 1]]


def test_stacked_images_in_every_layout():
    space = Dict(
        first=Box(0, 1, (3, 22, 24), np.float32),
        grey=Box(0, 255, (36, 40), np.uint8),
        last=Box(0, 1, (24, 22, 2), bool),
    )
    assert_agrees(trained(space, frame_stack=2), space, ["first", "grey", "last"])


def test_own_network_runs_only_when_named():
    Path("own.py").write_text(OWN_NETWORKS)
    checkpoint = trained(network="own.py:features")
    with pytest.raises(InputError, match="--network"):
        export(checkpoint, "policy.onnx")
    assert_agrees(checkpoint, FLAT, ["observation"], "own.py:features")
    assert b"own.py" not in Path("policy.onnx").read_bytes()


def test_failed_export_keeps_the_earlier_file():
    Path("own.py").write_text(OWN_NETWORKS)
    Path("policy.onnx").write_text("earlier")
    with pytest.raises(InputError, match="must not branch"):
        export(trained(network="own.py:Branching"), "policy.onnx", network="own.py:Branching")
    assert [file.read_text() for file in Path().glob("*policy*")] == ["earlier"]


def test_bad_outputs_are_refused():
    checkpoint = Path(trained()).rename("weights.onnx")
    before = checkpoint.read_bytes()
    for output in ("weights.onnx", "policy.txt", "missing/policy.onnx", "."):
        with pytest.raises(InputError, match=output):
            export(checkpoint, output)
    assert checkpoint.read_bytes() == before
    with pytest.raises(InputError, match="names that differ"):
        export(trained(Dict(q_values=FLAT)), "policy.onnx")


def test_command_exports_what_the_compiled_engine_trained(capsys):
    checkpoint = trained(engine="compiled")
    model = export_command.export(checkpoint, "policy.onnx")
    assert json.loads(json.dumps(dataclasses.asdict(model)))["actions"] == [-1, 0, 1]
    assert "observation: float32 [batch, 3]" in capsys.readouterr().err
    session, observation = onnxruntime.InferenceSession("policy.onnx"), np.float32([0, 0.3, 700])
    (found,) = session.run(None, {"observation": observation[None]})
    assert found[0] == pytest.approx(dqn_cli.load(checkpoint).q_values(observation), abs=1e-3)
