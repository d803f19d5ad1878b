"""Raw results: one JSON file a side, holding {part: {task or workload: entry}}."""

import datetime
import fcntl
import json
import platform
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import process

FOLDER = Path(__file__).parent / "results"
SIDES = {"ours": "dqn", "sb3": "SB3 DQN", "sbx": "SBX DQN", "ppo": "SB3 PPO"}
DQN_PEERS = ("sb3", "sbx")
PEERS = (*DQN_PEERS, "ppo")

Entry = dict[str, Any]
Results = dict[str, dict[str, dict[str, Entry]]]  # By side, part and name.

_PRINT_VERSIONS = """
import importlib.metadata as metadata, json, platform, sys
found = {d.name.lower().replace("_", "-"): d.version for d in metadata.distributions()}
wanted = {name: found[name] for name in sys.argv[1:] if name in found}
print(json.dumps({"python": platform.python_version(), **wanted}))
"""


def conditions(python: Path, packages: Sequence[str], device: str) -> Entry:
    """Describe a measurement. Each entry carries its own copy, as any one can be taken again."""
    versions = process.run(python, "-c", _PRINT_VERSIONS, *packages).output
    described = {
        "date": datetime.datetime.now(datetime.UTC).date().isoformat(),
        "cpu": _cpu(),
        "versions": ", ".join(f"{name} {version}" for name, version in versions.items()),
    }
    if device == "cuda":
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        described["gpu"] = subprocess.check_output(query, text=True).splitlines()[0]
    return described


def _cpu() -> str:
    info = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.+)", info)
    return (model[1] if model else platform.machine()) + (" (AVX-512)" * ("avx512f" in info))


def save(side: str, part: str, name: str, entry: Entry) -> None:
    """Replace one entry and keep the rest."""
    FOLDER.mkdir(exist_ok=True)
    with (FOLDER / f"{side}.json").open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # Another core may be measuring the same side.
        file.seek(0)
        parts = json.loads(file.read() or "{}")
        parts.setdefault(part, {})[name] = entry
        text = json.dumps(parts, indent=1, sort_keys=True)
        file.truncate(0)
        file.write(text + "\n")


def load() -> Results:
    files = {side: FOLDER / f"{side}.json" for side in SIDES}
    return {s: json.loads(file.read_text()) if file.exists() else {} for s, file in files.items()}
