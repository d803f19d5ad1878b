"""The tests run on an editable install, which would not miss a package that the wheel lacks."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_lists_every_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    found = {".".join(file.parent.relative_to(ROOT).parts) for file in ROOT.glob("dqn_cli/**/*.py")}
    assert set(project["tool"]["setuptools"]["packages"]) == found | {"dqn_cli.configs"}
