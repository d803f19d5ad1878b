"""Pictures of any layout and type, the user's own network, and other people's environments."""

from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from toy_envs import BRIEF, Quiz, assert_learns_quiz, assert_same_weights, train

import dqn_cli
from dqn_cli import InputError, engines, usercode
from dqn_cli.agent.input_scales import fit_pictures
from dqn_cli.engines import torch_convolutions
from dqn_cli.engines.architecture import Architecture
from dqn_cli.envs.actions import ActionLayout
from dqn_cli.envs.group import Spaces
from dqn_cli.envs.observations import ObservationLayout
from dqn_cli.envs.task import Task
from dqn_cli.export import export
from dqn_cli.settings import Settings
from dqn_cli.settings.schema import AS_IN_FORMAT_1

SMALL = {"steps": 480, "learning_starts": 96, "batch_size": 16, "learning_rate": 1e-3, "threads": 1}
NETWORK = """
from torch import nn

seen = []

class Spy(nn.Flatten):
    def forward(self, x):
        seen.append(x)
        return x.view(len(x), -1)

def make(shape):
    return Spy()
"""


def pictures(shape, dtype, brightest):
    """The space, and two pictures in which opposite halves are lit."""
    lit = np.arange(np.prod(shape)).reshape(shape) < np.prod(shape) / 2
    shown = [(brightest * half).astype(dtype) for half in (lit, ~lit)]
    return spaces.Box(0, brightest, shape, dtype), shown


@pytest.mark.parametrize(
    ("shape", "kind", "layout"),
    [
        ((7, 7, 3), "numbers", (7, 7, 3)),
        ((8, 8, 12), "numbers", (8, 8, 12)),
        ((64, 64, 3), "image", (64, 64, 3)),
        ((3, 64, 64), "image", (64, 64, 3)),
        ((40, 40), "image", (40, 40, 1)),
        ((3, 48, 64), "image", (48, 64, 3)),
        ((4, 48, 64, 3), "image", (48, 64, 12)),
    ],
)
def test_the_layout_is_found(shape, kind, layout):
    (leaf,) = ObservationLayout.of(spaces.Box(0, 255, shape, np.uint8)).leaves
    assert (leaf.kind, leaf.image_shape) == (kind, layout)


def test_a_table_of_numbers_is_no_picture():
    for space in spaces.Box(-np.inf, np.inf, (30, 30)), spaces.Box(0, 1, (100, 3)):
        assert ObservationLayout.of(space).leaves[0].height_axis is None


@pytest.mark.parametrize(
    ("shape", "dtype", "brightest", "network"),
    [
        ((7, 7, 3), np.uint8, 255, "auto"),
        ((7, 7, 3), bool, 1, "conv"),
        ((64, 64, 3), np.uint8, 255, "auto"),
        ((3, 64, 64), np.float32, 1, "auto"),
        ((40, 40), np.float64, 255, "auto"),
    ],
)
def test_pictures_are_learnt(shape, dtype, brightest, network):
    assert_learns_quiz(*pictures(shape, dtype, brightest), network=network, **SMALL)


def test_a_picture_in_a_dict_beside_a_number():
    space, (left, right) = pictures((24, 24), np.uint8, 255)
    shown = [{"eye": left, "x": [0]}, {"eye": right, "x": [0]}, {"eye": left, "x": [1]}]
    both = spaces.Dict({"eye": space, "x": spaces.Box(0, 1, (1,))})
    assert_learns_quiz(both, shown, **SMALL | {"steps": 1000, "learning_rate": 3e-3})


@pytest.mark.parametrize(
    ("shape", "dtype", "brightest"),
    [
        ((6, 8, 3), np.uint8, 255),
        ((3, 6, 8), np.float32, 255),
        ((6, 8, 3), np.float32, 1),
        ((6, 8, 3), bool, 1),
    ],
)
def test_your_network_gets_channels_first_pixels_scaled_once(shape, dtype, brightest):
    Path("net.py").write_text(NETWORK)
    space, shown = pictures(shape, dtype, brightest)
    run = train(lambda: Quiz(space, shown), network="net.py:make", **SMALL | {"steps": 120})
    dqn_cli.load(run.checkpoint, network="net.py:make").act(shown[0])
    seen = usercode.load(usercode.Name.of("net.py:make")).__globals__["seen"][-1]
    channels_first = shown[0] if shape[0] == 3 else shown[0].transpose(2, 0, 1)
    np.testing.assert_array_equal(seen[0], channels_first > 0)


def test_your_network_reads_numbers_too_and_runs_only_when_named():
    Path("net.py").write_text(NETWORK)
    shown = [[0, 1], [1, 0]]
    run = train(lambda: Quiz(spaces.Box(0, 1, (2,)), shown), network="net.py:make", steps=800)
    with pytest.raises(InputError, match=r"--network \S*net.py:make"):
        dqn_cli.load(run.checkpoint)
    assert [*map(dqn_cli.load(run.checkpoint, network="net.py:make").act, shown)] == [0, 1]


def test_a_network_that_does_not_fit_is_told_the_shape():
    Path("net.py").write_text("from torch import nn\ndef make(shape): return nn.Linear(3, 3)")
    with pytest.raises(InputError, match=r"input shape, here \(4,\)"):
        train("CartPole-v1", network="net.py:make")


def test_the_layout_is_shown(capsys):
    from dqn_cli.cli.train_display import Lines

    space, shown = pictures((3, 48, 64), np.uint8, 255)
    train(lambda: Quiz(space, shown), on_progress=Lines().show, **SMALL | {"steps": 8})
    assert "48×64 image, 3 channel" in capsys.readouterr().err


def test_minatar_by_its_id_resumes_exactly():
    pytest.importorskip("minatar")
    game, settings = "MinAtar/Breakout-v1", {"env_args": {"sticky_action_prob": 0.5}}
    whole, half = train(game, steps=800, **settings), train(game, steps=400, **settings)
    assert_same_weights(whole, dqn_cli.train(resume=half.run_dir, steps=800))
    alone, together = (dqn_cli.evaluate(whole.checkpoint, episodes=40, n_envs=n) for n in (1, 8))
    assert alone == together


def test_minigrid_trains_without_its_text(caplog):
    pytest.importorskip("minigrid")
    run = train("minigrid:MiniGrid-Empty-8x8-v0", workers=0, **BRIEF)
    assert "Leaving out observation['mission']" in caplog.text
    direction, view = dqn_cli.load(run.checkpoint).spaces.observations.leaves
    assert (direction.kind, view.board.height, view.board.width) == ("indices", 7, 7)


def test_highway_opens_as_a_table_of_numbers():
    pytest.importorskip("highway_env")
    task = Task("highway_env:highway-fast-v0", Settings())
    assert (task.spaces.fields, task.spaces.actions.count) == ({"numbers": ((25,), np.float32)}, 5)


@pytest.mark.parametrize(
    ("convolutions", "shape", "features"),
    [
        ("light", (21, 33, 3), 3 * 5 * 32),
        ("light", (84, 84, 1), 6 * 6 * 32),
        ("nature", (84, 84, 1), 7 * 7 * 64),
        (AS_IN_FORMAT_1["convolutions"], (21, 33, 3), 11 * 17 * 32),
        ("residual", (84, 84, 1), 11 * 11 * 32),
    ],
)
def test_what_each_kind_of_convolution_leaves_of_a_picture(convolutions, shape, features):
    layers = torch_convolutions.BY_NAME[convolutions]((shape[2], *shape[:2]))
    assert layers(torch.zeros(1, shape[2], *shape[:2])).numel() == features


@pytest.mark.parametrize("convolutions", ["light", "residual"])
def test_a_small_picture_is_learnt_and_exported(convolutions):
    quiz = pictures((21, 33, 3), np.uint8, 255)
    assert_learns_quiz(*quiz, convolutions=convolutions, run_dir="run", **SMALL)
    assert export("run", "model.onnx").max_difference < 1e-4


def test_rounded_layers_follow_every_change_of_the_weights():
    """In bfloat16, an engine gives what one in float32 gives with the same weights."""
    space, shown = pictures((21, 33, 3), np.uint8, 255)
    layout = Spaces(ObservationLayout.of(space), ActionLayout.of(spaces.Discrete(2)))
    chosen = {"engine": "torch", "device": "cpu", "learning_rate": 0.01}
    both = [Settings(**chosen, bfloat16=rounds) for rounds in (True, False)]
    rounded, exact = (engines.build(Architecture.of(layout, s), s) for s in both)
    inputs = {"image0": np.array(shown)}
    before = rounded.predict("online", inputs)
    assert (before != exact.predict("online", inputs)).any()
    for _ in range(3):
        rounded.backward(np.ones_like(rounded.forward(inputs)))
    rounded.blend("target", 1)
    rounded.load("average", rounded.weights("online"))
    exact.load("online", rounded.weights("online"))
    wanted = exact.predict("online", inputs)
    assert (wanted < before - 1).all()
    for network in "online", "target", "average":
        np.testing.assert_allclose(rounded.predict(network, inputs), wanted, rtol=0.02)


def test_a_loud_pixel_has_its_own_scale_and_the_quiet_ones_share_one():
    """One pixel in 25 has a spread of 5, so the whole picture's is 1."""
    space = spaces.Box(0, 255, (40, 40), np.uint8)
    layout = Spaces(ObservationLayout.of(space), ActionLayout.of(spaces.Discrete(2)))
    architecture = Architecture.of(layout, Settings(frame_stack=2))
    sample = np.full((2, 5, 5, 1), 50, np.uint8)
    sample[:, 0, 0, 0] = 1, 11
    fitted = fit_pictures(architecture, "image0", sample)
    assert fitted["pixels.image0.shift"].reshape(25, 2).T.tolist() == [[6, *[50] * 24]] * 2
    np.testing.assert_allclose(fitted["pixels.image0.scale"][..., 1].flat, [1 / 5, *[1 / 3] * 24])
    still, blank = (fit_pictures(architecture, "image0", x) for x in (sample[:1], 0 * sample))
    np.testing.assert_allclose(still["pixels.image0.scale"], 1 / 0.49, rtol=1e-6)
    np.testing.assert_allclose(blank["pixels.image0.scale"], 1 / 255)


@pytest.mark.parametrize(("dtype", "base"), [(np.uint8, 0), (np.uint16, 3000)])
def test_a_faint_dot_at_the_edge_of_a_loud_background_is_learnt_and_exported(dtype, base):
    background = base + np.random.default_rng(0).integers(250, size=(42, 42), dtype=dtype)
    shown = [background.copy() for _ in range(3)]
    for place, picture in enumerate(shown):
        picture[-1, 5 + 10 * place] += 5
    space = spaces.Box(0, np.iinfo(dtype).max, (42, 42), dtype)
    assert_learns_quiz(space, shown, run_dir="run", bfloat16=True, **SMALL)
    assert export("run", "model.onnx").max_difference < 1e-2


@pytest.mark.parametrize("picture", [False, True])
def test_a_preset_starts_from_weights_with_the_scales_that_they_were_trained_on(picture):
    quiz = pictures((21, 33, 3), np.uint8, 255)
    env = (lambda: Quiz(*quiz)) if picture else "CartPole-v1"
    short = {"steps": 48, "eval_every": 0, "layer_norm": False, "dueling": True}
    short |= {"convolutions": "light"} if picture else {}
    first = dqn_cli.train(env, learning_starts=16, **short)
    second = dqn_cli.train(env, init_from=first.checkpoint, preset="double", **short)
    assert_same_weights(first, second)
