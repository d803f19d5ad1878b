"""Settings mean the same in flags, YAML and Python, and bad ones are refused by name."""

import math
import runpy
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from run_helpers import Walk, assert_same_weights, train

import dqn_cli
from dqn_cli import InputError
from dqn_cli.experiments.sweep.folder import read_plan
from dqn_cli.settings import Settings, loading, notation

fuzz = settings(max_examples=200, suppress_health_check=list(HealthCheck))
LAUGHS = "env_args:\n  a0: &a0 [1, 1]\n" + "".join(
    f"  a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60)
)


def read(content):
    Path("c.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return loading.read_file(Path("c.yaml"))


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("learning_rate", "1e-4", 0.0001),
        ("steps", "1e5", 100_000),
        ("steps", "100_000", 100_000),
        ("steps", "010", 10),
        ("steps", "None", None),
        ("eval_every", "auto", None),
        ("gamma", ".9", 0.9),
        ("gamma", "1.000", 1.0),
        ("time_limit", "60", 60.0),
        ("time_limit", "90s", 90.0),
        ("time_limit", "1.5 M", 90.0),
        ("time_limit", "2h", 7200.0),
        ("gamma", "1", 1.0),
        ("double", "No", False),
        ("hidden", "64,32", (64, 32)),
        ("hidden", "[64, 32]", (64, 32)),
        ("hidden", "64", (64,)),
        ("hidden", "[]", ()),
        ("loss", "Huber", "huber"),
    ],
)
def test_a_flag_and_a_file_read_text_alike(name, text, value):
    for found in loading.checked({name: text}), read(f"{name}: {text}"):
        assert found == {name: value}
        assert type(found[name]) is type(value)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("batch_size", "3.5"),
        ("batch_size", "true"),
        ("batch_size", "0"),
        ("steps", "100,000"),
        ("steps", "inf"),
        ("time_limit", "0s"),
        ("time_limit", "5 days"),
        ("time_limit", "1:30"),
        ("gamma", "0,99"),
        ("gamma", "nan"),
        ("learning_rate", "nan"),
        ("hidden", "0"),
        ("hidden", "1,024"),
        ("double", "maybe"),
        ("device", "tpu"),
    ],
)
def test_a_bad_value_is_refused_by_name(name, text):
    with pytest.raises(InputError, match=f"^{name} cannot be .* It takes"):
        loading.checked({name: text})
    with pytest.raises(InputError, match=f"^c.yaml: {name} cannot be"):
        read(f"{name}: {text}")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_may_have_a_bom_crlf_and_dashes(encoding):
    text = "# γ\r\nbatch-size: 8\r\ngamma: !!float 5e-1\r\n"
    assert read(text.encode(encoding)) == {"batch_size": 8, "gamma": 0.5}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("batchsize: 8", "Did you mean batch_size"),
        ("total_timesteps: 8", "Did you mean steps"),
        ("seed: 1\nseed: 2", "line 2"),
        ("batch_size: 1\nbatch-size: 2", "given twice"),
        ("seed: 1\n\tgamma: 1", "line 2 is not valid YAML"),
        ("seed=1", "expected lines such as"),
        (b"env: \xff", "not valid YAML"),
        ("hidden: " + "[" * 600, "not valid YAML"),
        ("env_args: &loop {a: *loop}", "not valid YAML"),
        (LAUGHS, "more than 100,000 values"),
        ("#" * 200_000, "at most 100 kB"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_python_may_give_numpy_values_and_paths_but_nothing_that_a_resume_would_lose():
    given = {"seed": np.int64(3), "hidden": np.array([8, 4]), "init_from": Path("a")}
    assert loading.checked(given) == {"seed": 3, "hidden": (8, 4), "init_from": "a"}
    for value in object(), {(1, 2): 3}:
        with pytest.raises(InputError, match="pass a factory"):
            loading.checked({"env_args": {"x": value}})


def test_a_count_with_a_dot_for_its_thousands_is_refused():
    for attempt in lambda: read("steps: 100.000"), lambda: loading.checked({"steps": "100.000"}):
        with pytest.raises(InputError, match=r"steps 100\.000 is ambiguous. Write 100 or 100000"):
            attempt()


def test_a_key_that_is_a_number_stays_one_wherever_it_is_stored():
    def make(r):
        assert r == {0: 1.5, 0.5: 2, "1": 3, "on": 4}
        return Walk()

    arguments = notation.parse_pairs(["r={0: 1.5, 0.5: 2, '1': 3, on: 4}"])
    train("run", make, steps=120, env_args=arguments)
    assert dqn_cli.train(make, resume="run", steps=200).steps == 200
    assert dqn_cli.evaluate("run", make, episodes=1).returns
    assert dqn_cli.compare("run").groups
    swept = dqn_cli.sweep(make, seeds=1, steps=16, env_args=arguments, run_dir="sweep")
    assert (swept.failed, read_plan(Path("sweep")).settings["env_args"]) == (0, arguments)


def test_pairs_are_typed():
    pairs = ["a=false", "b=1e3", "c=8x8", 'd=["SF", "FG"]', "e='5'", "f=x=y"]
    expected = {"a": False, "b": 1000.0, "c": "8x8", "d": ["SF", "FG"], "e": "5", "f": "x=y"}
    assert notation.parse_pairs(pairs) == expected


def test_flags_beat_the_file_which_beats_the_preset_which_beats_the_defaults():
    read("preset: c51\natoms: 7\nn_steps: 2\nseed: 5\nenv_args: {a: 1, b: 1}")
    chosen = loading.gather({"seed": 6, "env_args": {"b": 2}}, "c.yaml")
    s = Settings(**chosen)
    assert (s.seed, s.atoms, s.n_steps, s.head) == (6, 7, 2, "categorical")
    assert (s.exploration_hold, s.gamma) == (1, Settings().gamma)
    assert s.env_args == {"a": 1, "b": 2}


def test_the_defaults_for_a_kind_of_observation_come_below_a_preset(monkeypatch):
    for_task = {"n_steps": 9, "gamma": 0.5}
    monkeypatch.setattr("dqn_cli.settings.defaults.for_task", lambda *facts: for_task)
    used = dqn_cli.load(train("run", steps=4, preset="dqn").checkpoint).settings
    assert (used.n_steps, used.gamma) == (1, 0.5)


def test_a_runs_config_repeats_it():
    train("first", "FrozenLake-v1", steps=300, seed=4, preset="qr", env_args={"map_name": "8x8"})
    dqn_cli.train(config="first/config.yaml", run_dir="second")
    assert_same_weights("first", "second")
    assert Path("first/config.yaml").read_text() == Path("second/config.yaml").read_text()


leaves = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
values = st.recursive(
    leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=6
)


@settings(fuzz, max_examples=40)
@given(st.text(), values)
def test_config_yaml_gives_back_any_arguments(text, value):
    original = Settings(env=text, env_args={"x": value, "y": math.inf, "z": "\x85\u2028😀 1e5"})
    assert Settings(**read(notation.to_yaml(original))) == original


words = st.sampled_from([*"[]{},:-&*!|>'\"#? \n\t\\", "1e9", "nan", "-1", "~", "a", "9" * 5000])
texts = st.lists(words | st.text(max_size=3), max_size=8).map("".join)


@fuzz
@given(st.sampled_from(list(loading.FIELDS)), texts | values)
def test_any_value_is_valid_or_refused(name, value):
    attempts = (
        lambda: loading.checked({name: value}),
        lambda: read(f"{name}: {value}"),
        lambda: loading.checked({"env_args": notation.parse_pairs([f"a={value}"])}),
    )
    for attempt in attempts:
        try:
            found = attempt()
        except InputError:
            continue
        msgspec.convert(found, Settings)


@fuzz
@given(st.binary())
def test_any_bytes_are_read_or_refused(content):
    try:
        assert isinstance(read(content), dict)
    except InputError as error:
        assert str(error).startswith("c.yaml: ")


def test_the_reference_page_is_current():
    script = Path(__file__).parents[1] / "docs" / "make_settings.py"
    page = runpy.run_path(str(script))["page"]()
    assert page == script.with_name("settings.md").read_text("utf-8"), f"Run python {script}"
