"""Quotas, as Linux shows them to a container, and what differs on Windows."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from dqn_cli import machine

VERSION_1 = {
    "cpu/cpu.cfs_quota_us": "50000",
    "cpu/cpu.cfs_period_us": "100000",
    "memory/memory.limit_in_bytes": "3000000000",
}
VERSION_2 = {"pod/cpu.max": "250000 100000", "pod/job/cpu.max": "max 100000"}


@pytest.mark.parametrize(
    ("membership", "files", "cores", "limited"),
    [
        ("4:cpu,cpuacct:/docker/a\n3:memory:/docker/a", VERSION_1, 1, True),
        ("4:cpu,cpuacct:/", VERSION_1 | {"cpu/cpu.cfs_quota_us": "-1"}, 64, False),
        ("0::/pod/job", VERSION_2 | {"pod/job/memory.max": "3000000000"}, 3, True),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 64, False),
    ],
)
def test_a_containers_quota_counts(monkeypatch, membership, files, cores, limited):
    for name, text in (files | {"own": membership}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    monkeypatch.setattr(machine, "CGROUPS", Path())
    monkeypatch.setattr(machine, "MEMBERSHIP", Path("own"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Host", (), {"available": 10**12}))
    assert machine.cores() == cores
    assert machine.free_bytes() < 3e9 if limited else machine.free_bytes() == 10**12


def test_a_command_has_the_quotes_of_its_system(monkeypatch):
    words = "dqn", "--resume", r"C:\my runs\a", "--env", r"C:\code\env.py:Env"
    assert machine.shell_command(*words[:3]) == r"dqn --resume 'C:\my runs\a'"
    monkeypatch.setattr(sys, "platform", "win32")
    assert machine.shell_command(*words) == r'dqn --resume "C:\my runs\a" --env C:\code\env.py:Env'


@pytest.mark.parametrize("command", ["train", "eval", "exact", "sweep", "compare", "export"])
def test_help_goes_whole_through_a_pipe_in_a_windows_code_page(command):
    words, cp1252 = [sys.executable, "-m", "dqn_cli", command, "-h"], {"PYTHONIOENCODING": "cp1252"}
    text = subprocess.check_output(words, env=os.environ | cp1252)
    assert b"--json" in text and b"?" not in text
