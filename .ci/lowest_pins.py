"""Print every lower bound of pyproject.toml as an exact version, for pip's --constraint."""

import re
import tomllib
from pathlib import Path

# Its one CPU build is the Makefile's: any other version would bring gigabytes of CUDA.
LEFT_OUT = {"torch"}

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for group in (project["dependencies"], *project["optional-dependencies"].values()):
    for requirement in group:
        bound = re.match(r"([\w.-]+)[^;]*?>=\s*([\w.]+)", requirement)
        if bound and bound[1] not in LEFT_OUT:
            print(f"{bound[1]}=={bound[2]}")
