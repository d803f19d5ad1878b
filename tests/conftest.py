import json
import os
import subprocess
import sys

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Every test runs in an empty folder, so that runs/ and data sets land there."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "data-sets"))


@pytest.fixture
def dqn():
    """Run the real command. The result has `.json` if --json was given."""

    def run(*arguments, code=0, **options):
        command = [sys.executable, "-m", "dqn_cli", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
        assert done.returncode == code, done.stderr
        done.json = json.loads(done.stdout) if "--json" in arguments and code == 0 else None
        return done

    return run
