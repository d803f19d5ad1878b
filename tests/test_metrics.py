"""metrics.csv and the event file, read back with TensorBoard's own loader."""

from pathlib import Path

import pytest
from run_helpers import Killed, Walk, faulty, kill, train
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.hparams import metadata as hparams
from tensorboard.util.tensor_util import make_ndarray

import dqn_cli
from dqn_cli.settings import Settings
from dqn_cli.storage.logs import MetricsLog, read_rows

PROMISED = {
    "train/episode_return", "train/episode_length", "train/loss", "train/q_mean", "train/epsilon",
    "eval/return", "time/steps_per_second",
}  # fmt: skip


def load(folder):
    return EventAccumulator(str(folder), size_guidance={"tensors": 0}).Reload()


def curve(events, tag):
    return [(event.step, make_ndarray(event.tensor_proto).item()) for event in events.Tensors(tag)]


def test_tensorboard_reads_the_curves_the_settings_and_the_dashboard():
    train("run", steps=600, gamma=0.5)
    events, rows = load("run"), read_rows(Path("run"))
    assert set(events.PluginTagToContent("scalars")) >= PROMISED
    for tag in PROMISED:
        assert dict(curve(events, tag)) == pytest.approx({row["step"]: row[tag] for row in rows})
    content = events.PluginTagToContent("hparams")[hparams.SESSION_START_INFO_TAG]
    settings = hparams.parse_session_start_info_plugin_data(content).hparams
    assert (settings["gamma"].number_value, settings["env"].string_value) == (0.5, "CartPole-v1")
    [(_, layout)] = curve(events, "custom_scalars__config__")
    assert layout_pb2.Layout.FromString(layout).category[0].chart[0].title == "Greedy return"


def test_a_resume_from_before_the_last_point_gives_one_rising_curve():
    with pytest.raises(Killed):
        train(
            "run",
            faulty(850, kill),
            steps=1000,
            checkpoint_every=500,
            eval_every=100,
            eval_max_steps=1,
        )
    watching = load("run")
    assert curve(watching, "eval/return")[-1][0] > 500
    dqn_cli.train(Walk, resume="run")
    expected = list(range(100, 1001, 100))
    assert [row["step"] for row in read_rows(Path("run"))] == expected
    for events in load("run"), watching.Reload():
        assert [step for step, _ in curve(events, "eval/return")] == expected


def test_a_new_column_is_added_and_a_torn_line_dropped():
    log = MetricsLog(Path, Settings(), [])
    rows = [{"step": 123456789012, "seconds": 1}, {"step": 2e11, "seconds": 2, "a/b,c": 0.5}]
    for row in rows:
        log.add(row)
    log.close()
    with Path("metrics.csv").open("a") as file:
        file.write("30")
    assert read_rows(Path()) == rows


@pytest.mark.parametrize("text", ["step;seconds\n1;2\n", "step,seconds\n,2\n", "step\n1,2\n"])
def test_a_damaged_metrics_file_is_named(text):
    Path("metrics.csv").write_text(text)
    with pytest.raises(dqn_cli.InputError, match=r"metrics\.csv is damaged"):
        read_rows(Path())
