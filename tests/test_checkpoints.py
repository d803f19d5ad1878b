"""Stored files stand alone, and one that is damaged or foreign is refused by name."""

import copy
import functools
import itertools
import json
import operator
import os
import pickle
import re
import shutil
import stat
from pathlib import Path

import msgspec
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from run_helpers import flags, train, weights

import dqn_cli
from dqn_cli import InputError, usercode
from dqn_cli.files import cache_folder
from dqn_cli.storage import checkpoint, tensor_file

fuzz = settings(max_examples=80, suppress_health_check=list(HealthCheck))
STATE = np.array([0.1, -0.2, 0.05, 0.3])
WRONG = [None, -1, 0, 10**9, 10**30, 0.5, "x", [], {}]
OWN_ENV = """
import gymnasium as gym
open("imported", "w").close()
def make():
    return gym.make("CartPole-v1")
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    train(folder, steps=400, prioritized=True, frame_stack=2, eval_max_steps=10)
    return folder


def copy_of(folder):
    shutil.rmtree("run", ignore_errors=True)
    return Path(shutil.copytree(folder, "run"))


def test_a_checkpoint_is_plain_safetensors_with_a_versioned_header(original):
    with safetensors.safe_open(original / "best.safetensors", "np") as file:
        header = file.metadata()
        assert file.get_tensor("layers.0.weight").shape == (16, 8)
    assert (header["format"], header["version"]) == ("dqn-checkpoint", "2")
    assert json.loads(header["about"])["settings"]["env"] == "CartPole-v1"


def test_an_array_in_fortran_order_comes_back_unscrambled():
    tensor_file.save(Path("file"), "test", {"x": np.asfortranarray([[1, 2], [3, 4]])})
    assert tensor_file.load(Path("file"), "test")[0]["x"].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o007, 0o660)])
def test_files_have_the_permissions_that_the_umask_gives(umask, mode):
    before = os.umask(umask)
    try:
        train("run", steps=120)
    finally:
        os.umask(before)
    files = [path for path in Path("run").rglob("*.*") if path.name != ".lock"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {mode}


def test_an_early_checkpoint_copied_elsewhere_keeps_its_own_normalisation():
    train("run", steps=120)
    early = dqn_cli.load("run/last.safetensors").q_values(STATE)
    shutil.copy("run/last.safetensors", "early.safetensors")
    dqn_cli.train(resume="run", steps=800)
    assert (weights("early.safetensors")["scale"] != weights("run/last.safetensors")["scale"]).all()
    shutil.rmtree("run")
    np.testing.assert_array_equal(dqn_cli.load("early.safetensors").q_values(STATE), early)


def test_foreign_files_are_refused_by_name_and_nothing_in_them_runs(original):
    class Trap:
        def __reduce__(self):
            return open, ("ran", "w")

    whole = (original / "best.safetensors").read_bytes()
    files = {
        "looks like a pickle": pickle.dumps(Trap()),
        "cut off": whole[:-10],
        "cut off, damaged or not": b"",
        "do not match its checksum": whole[:-4] + b"1234",
        "version 3, newer": whole.replace(b'"version":"2"', b'"version":"3"'),
        "not a dqn checkpoint": safetensors.numpy.save({"x": np.zeros(1)}),
    }
    for message, content in files.items():
        Path("model.pt").write_bytes(content)
        with pytest.raises(InputError, match=f"model.pt .*{message}"):
            dqn_cli.load("model.pt")
    assert not Path("ran").exists()


def test_code_that_a_run_names_is_imported_only_when_the_user_names_it(dqn, monkeypatch):
    Path("own.py").write_text(OWN_ENV)
    said = dqn("train", "--env", "own.py:make", "--run-dir", "run", *flags(steps=120)).stderr
    name = "own.py:make"
    assert f"dqn eval --checkpoint run --env {name}" in said
    assert f"dqn train --resume run --steps 240 --env {name}" in said
    Path("imported").unlink()
    monkeypatch.setattr(usercode, "cache_folder", lambda: Path("a stranger's cache"))
    policy = dqn_cli.load("run")
    for attempt in lambda: dqn_cli.evaluate(policy), lambda: dqn_cli.train(resume="run", steps=200):
        with pytest.raises(InputError, match=f"add: --env {name}"):
            attempt()
    assert not Path("imported").exists()
    monkeypatch.setattr(usercode, "cache_folder", cache_folder)
    assert dqn_cli.train(resume="run", steps=200).steps == 200


def test_a_network_that_a_checkpoint_names_is_not_imported(original):
    Path("own.py").write_text(OWN_ENV)
    arrays, about = tensor_file.load(original / "best.safetensors", "checkpoint")
    about["settings"]["network"] = "own.py:make"
    tensor_file.save(Path("file"), "checkpoint", arrays, about)
    for attempt in lambda: dqn_cli.load("file"), lambda: train("run", init_from="file"):
        with pytest.raises(InputError, match=r"add: --network own\.py:make"):
            attempt()
    assert not Path("imported").exists()


def kind_of(file):
    return file.stem.partition("-")[0] if file.parent.name == "resume" else "checkpoint"


def slack(content):
    """The bytes that say nothing of the contents: the version, the checksum's name, the padding."""
    header = content[: 8 + int.from_bytes(content[:8], "little")]
    found = re.finditer(rb'(?<="version":")\d+|(?<=")crc32c(?=")| +\Z', header)
    return {place for match in found for place in range(*match.span())}


@fuzz
@given(st.data())
def test_a_changed_byte_is_refused(original, data):
    file = data.draw(st.sampled_from(sorted(copy_of(original).rglob("*.safetensors"))))
    arrays, _ = tensor_file.load(file, kind_of(file))
    np.testing.assert_equal(arrays, safetensors.numpy.load_file(file))
    content = bytearray(file.read_bytes())
    free = slack(content)
    place = data.draw(st.integers(0, len(content) - 1).filter(lambda place: place not in free))
    content[place] ^= data.draw(st.integers(1, 255))
    file.write_bytes(content)
    with pytest.raises(InputError, match=file.name):
        tensor_file.load(file, kind_of(file))


def test_a_file_without_a_checksum_is_read_as_it_is(original):
    file = original / "best.safetensors"
    Path("file").write_bytes(file.read_bytes().replace(b'"crc32c"', b'"unused"'))
    np.testing.assert_equal(*(tensor_file.load(f, "checkpoint") for f in (Path("file"), file)))


def paths(value):
    """The keys that lead to each thing in nested dicts and lists."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (key,)
            yield from ((key, *rest) for rest in paths(value[key]))


def holder(value, path):
    return functools.reduce(operator.getitem, path[:-1], value)


def is_about(description):
    try:
        msgspec.convert(description, checkpoint.About)
    except msgspec.ValidationError:
        return False
    return True


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_wrong_description_is_refused_unless_it_is_valid_and_of_the_same_network(original):
    arrays, about = tensor_file.load(original / "best.safetensors", "checkpoint")
    right = dqn_cli.load(original).q_values(STATE)
    shaping = {"settings", "network", "hidden", "frame_stack", "leaves", "shape", "choices"}
    for path, value in itertools.product(paths(about), WRONG):
        changed = copy.deepcopy(about)
        holder(changed, path)[path[-1]] = value
        tensor_file.save(Path("file"), "checkpoint", arrays, changed)
        try:
            found = dqn_cli.load("file").q_values(STATE)
        except InputError:
            found = None
        # Which numbers the actions stand for is not the network's concern, nor is their shape.
        of_actions = path[:2] == ("spaces", "actions") and (path[2:] == ("shape",) or len(path) > 4)
        name = next(key for key in reversed(path) if isinstance(key, str))
        if not is_about(changed) or (name in shaping and not of_actions):
            assert found is None, (path, value)
        else:
            assert found is not None, (path, value)
            expected = right * (changed["unit"] / about["unit"]) + np.float32(changed["offset"])
            expected += changed["settings"]["advantage_learning"] * (expected.max() - expected)
            np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_state_resumes_only_with_all_its_parts(original):
    file = copy_of(original) / "resume/state.safetensors"
    whole = tensor_file.load(file, "state")
    arrays, about, parts = (0,), (1,), (1, "state")
    agent = (*parts, "agent")
    owners = {arrays, about, parts, agent, (*agent, "learner"), (*parts, "episodes")}
    for path in (path for path in paths(list(whole)) if path[:-1] in owners):
        lacking = copy.deepcopy(whole)
        del holder(lacking, path)[path[-1]]
        tensor_file.save(file, "state", *lacking)
        with pytest.raises(InputError, match="damaged"):
            dqn_cli.train(resume="run", steps=420)
    tensor_file.save(file, "state", *whole)
    assert dqn_cli.train(resume="run", steps=420).steps == 420


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 200)])
def test_a_lost_replay_segment_names_the_way_out(original, damage):
    damage(next(copy_of(original).glob("resume/replay-*")))
    with pytest.raises(InputError, match=r"replay-.*\.safetensors") as caught:
        dqn_cli.train(resume="run", steps=500)
    assert "--init-from run" in caught.value.__notes__[0]
    assert checkpoint.load("run").about.steps


def test_links_that_lead_out_of_the_replay_are_refused(original):
    file = next(copy_of(original).glob("resume/replay-*"))
    arrays, _ = tensor_file.load(file, "replay")
    arrays["back"][0] = -5
    tensor_file.save(file, "replay", arrays)
    with pytest.raises(InputError, match="is damaged"):
        dqn_cli.train(resume="run", steps=500)
