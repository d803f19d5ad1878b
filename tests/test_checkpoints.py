"""Stored files stand alone, and one that is damaged or foreign is refused by name."""

import contextlib
import json
import os
import pickle
import shutil
import stat
from pathlib import Path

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
    assert (header["format"], header["version"]) == ("dqn-checkpoint", "1")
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
        "version 2, newer": whole.replace(b'"version":"1"', b'"version":"2"'),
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
    name = f"{Path('own.py').resolve()}:make"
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


@fuzz
@given(st.data())
def test_a_changed_byte_is_refused_or_harmless(original, data):
    run = copy_of(original)
    file = data.draw(st.sampled_from(sorted(run.rglob("*.safetensors"))))
    content = bytearray(file.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    file.write_bytes(content)
    kind = "checkpoint" if file.parent == run else file.stem.partition("-")[0]
    with contextlib.suppress(InputError):
        found = tensor_file.load(file, kind)
        np.testing.assert_equal(found, tensor_file.load(original / file.relative_to(run), kind))


def places(value):
    """Every (container, key) in nested dicts and lists."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(fuzz, max_examples=120)
@given(st.data())
def test_a_checkpoint_with_a_wrong_description_is_refused_or_acts(original, data):
    arrays, about = tensor_file.load(original / "best.safetensors", "checkpoint")
    spots = list(places(about))
    container, key = spots[data.draw(st.integers(0, len(spots) - 1))]
    container[key] = data.draw(st.sampled_from([None, -1, 0, 10**9, 10**30, 0.5, "x", [], {}]))
    tensor_file.save(Path("file"), "checkpoint", arrays, about)
    with contextlib.suppress(InputError):
        assert dqn_cli.load("file").q_values(STATE).ndim == 1


@settings(fuzz, max_examples=30)
@given(st.data())
def test_a_state_that_lacks_a_part_is_refused_or_resumes(original, data):
    file = copy_of(original) / "resume/state.safetensors"
    arrays, about = tensor_file.load(file, "state")
    parts = about["state"]
    owners = [about, parts, arrays, parts["agent"], parts["episodes"], parts["agent"]["learner"]]
    owner = owners[data.draw(st.integers(0, len(owners) - 1))]
    del owner[data.draw(st.sampled_from(sorted(owner)))]
    tensor_file.save(file, "state", arrays, about)
    with contextlib.suppress(InputError):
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
