"""A real cluster of two nodes, on loopback only. Run as a program, this file is that cluster."""

import contextlib
import ipaddress
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from test_sweep import QUICK, QUICK_FLAGS, assert_same_weights, is_gone, wait_for, write_walk

import dqn_cli
from dqn_cli import InputError
from dqn_cli.experiments.sweep import sweep
from dqn_cli.experiments.sweep.cluster import transfer
from dqn_cli.experiments.sweep.cluster.node import NodeRun
from dqn_cli.experiments.sweep.jobs import Ended, Job
from dqn_cli.files import cache_folder
from dqn_cli.settings import loading
from dqn_cli.storage import checkpoint
from dqn_cli.storage.run_folder import read_summary


def private_environment(home):
    # Ray asks the clouds' metadata services where it runs, even with usage statistics off, unless
    # its cluster configuration names the provider.
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("RAY_") and not name.lower().endswith("_proxy")
    }
    return inherited | {
        "HOME": home,
        "TMPDIR": home,
        "RAY_TMPDIR": home,
        "DQN_CACHE_DIR": str(cache_folder()),
        "RAY_AUTH_MODE": "token",
        "RAY_USAGE_STATS_ENABLED": "0",
        # It would still report that reporting is off. For this address it opens no socket.
        "RAY_USAGE_STATS_REPORT_URL": "file:///dev/null",
        # On any system: use 127.0.0.1, rather than find an address by the route to a public one.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


def serve_cluster():
    from ray._private import accelerators, ray_constants
    from ray.cluster_utils import Cluster

    assert not ray_constants.ENABLE_RAY_CLUSTER
    assert Path("~/ray_bootstrap_config.yaml").expanduser().is_file()
    # Ray looks for each kind of accelerator whose count it is not given.
    none = {name: 0 for name in accelerators.get_all_accelerator_resource_names() if name != "GPU"}
    node = {"node_ip_address": "127.0.0.1", "num_cpus": 1, "num_gpus": 0, "resources": none}
    node |= {"object_store_memory": 80_000_000, "include_log_monitor": False}
    cluster = Cluster()
    try:
        cluster.add_node(**node, include_dashboard=False, no_monitor=True)
        cluster.add_node(**node)
        Path("address.part").write_text(cluster.address)
        Path("address.part").rename("address")
        sys.stdin.read()
    finally:
        cluster.shutdown()


@pytest.fixture(scope="module")
def cluster():
    pytest.importorskip("ray")
    with tempfile.TemporaryDirectory(dir="/tmp") as home:  # socket paths must be short
        env, address = private_environment(home), Path(home, "address")
        command = [sys.executable, __file__]
        with subprocess.Popen(command, env=env, cwd=home, stdin=subprocess.PIPE) as process:
            wait_for(address.exists, process)
            process.address, process.env = address.read_text(), env
            yield process
            started = psutil.Process(process.pid).children(recursive=True)
        for leftover in started:
            with contextlib.suppress(psutil.NoSuchProcess):
                leftover.kill()
        wait_for(lambda: all(map(is_gone, started)))


@contextlib.contextmanager
def crawling_sweep(cluster, env, seeds):
    """Yields the command, and the Ray worker of each run, once all have saved and slowed down."""
    command = [sys.executable, "-m", "dqn_cli", "sweep", "--env", env, "--ray", cluster.address]
    command += [*QUICK_FLAGS, "--steps=3000", "--checkpoint-every=100", f"--seeds={seeds}"]
    command += ["--env-arg=fault=crawl", f"--env-arg=signs={Path.cwd()}", "--run-dir=s", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=cluster.env, **pipes) as process:
        try:
            wait_for(lambda: len(list(Path("s").glob("*/last.safetensors"))) == seeds, process)
            wait_for(lambda: len(ray_workers()) == seeds, process)
            yield process, [psutil.Process(pid) for pid in ray_workers()]
        finally:
            process.kill()


def ray_workers():
    return [int(pid) for sign in Path().glob("crawling-*") if (pid := sign.read_text())]


def alone(env, seed):
    return dqn_cli.train(env, seed=seed, workers=0, **QUICK | {"steps": 3000}).run_dir


def assert_only_loopback(*roots):
    addresses = []
    for root in map(psutil.Process, roots):
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                ends = [end for c in process.net_connections() for end in (c.laddr, c.raddr) if end]
                addresses += [ipaddress.ip_address(end.ip) for end in ends]
    assert addresses
    assert all((getattr(a, "ipv4_mapped", None) or a).is_loopback for a in addresses), addresses


def test_runs_come_home_from_both_nodes_although_a_worker_dies(cluster):
    env = write_walk()
    with crawling_sweep(cluster, env, seeds=2) as (process, workers):
        assert len({worker.ppid() for worker in workers}) == 2  # a raylet each
        assert_only_loopback(cluster.pid, process.pid)
        logs = [Path(f"s/seed-{seed}/metrics.csv") for seed in range(2)]
        wait_for(lambda: all(log.read_text().split()[1:] for log in logs), process)
        first_rows = {path: path.read_text().split()[1] for path in logs}
        for doomed in [workers[0], *workers[0].children()]:
            with contextlib.suppress(psutil.NoSuchProcess):
                doomed.kill()
        Path("mended").touch()
        output, said = process.communicate(timeout=300)
    assert process.returncode == 0 and "goes on from its last save" in said, said
    assert {path: path.read_text().split()[1] for path in first_rows} == first_rows
    for seed, run in enumerate(json.loads(output)["runs"]):
        folder, own_name = Path(run["run_dir"]), str(Path(env).resolve())
        assert_same_weights(folder, alone(env, seed))
        assert read_summary(folder)["result"]["run_dir"] == str(folder)
        assert loading.read_file(folder / "config.yaml")["env"] == own_name
        assert checkpoint.load(folder).about.settings.env == own_name


def test_a_sweep_stopped_on_the_cluster_can_be_finished_here(cluster):
    env = write_walk()
    with crawling_sweep(cluster, env, seeds=1) as (process, workers):
        (trainer,) = workers[0].children()
        scratch = Path(trainer.cwd()).parent
        assert (
            loading.read_file(scratch / "run/config.yaml")["env"] == f"{scratch}/env/walk.py:Walk"
        )
        process.send_signal(signal.SIGTERM)
        said = process.communicate(timeout=300)[1]
    assert process.returncode == 128 + signal.SIGTERM and "Traceback" not in said, said
    wait_for(lambda: is_gone(trainer) and is_gone(workers[0]))
    assert not scratch.exists()
    Path("mended").touch()
    assert sweep(resume="s").failed == 0
    assert_same_weights("s/seed-0", alone(env, 0))


def test_a_node_gets_the_users_module_and_starting_weights(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    Path("mine.py").write_text(
        "import gymnasium as gym\n"
        "gym.register('Mine-v0', 'gymnasium.envs.classic_control:CartPoleEnv')\n"
    )
    start = str(Path(dqn_cli.train("CartPole-v1", **QUICK).run_dir).resolve())
    job = Job("a", Path("a"), QUICK | {"env": "mine:Mine-v0", "init_from": start})
    parcel = transfer.pack(job)
    Path("mine.py").unlink()
    Path(start).rename("moved")
    node, events = NodeRun(), []
    node.start(dqn_cli.__version__, job, parcel, gpu=False)
    while not events or not isinstance(events[-1], Ended):
        events, saved = node.poll(stop=False)
        if saved:
            transfer.store(saved, job)
    assert events[-1].error is None
    assert loading.read_file(Path("a/config.yaml"))["init_from"] == start


def test_an_address_without_a_cluster_is_refused():
    pytest.importorskip("ray")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="No Ray cluster answers"):
            sweep("CartPole-v1", ray=f"127.0.0.1:{deaf.getsockname()[1]}")
    with pytest.raises(InputError, match="HOST:PORT"):
        sweep("CartPole-v1", ray="head")
    assert not list(Path().iterdir())


if __name__ == "__main__":
    serve_cluster()
