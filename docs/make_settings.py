"""Write docs/settings.md from the declaration of the settings: python docs/make_settings.py"""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dqn_cli.settings import Settings, defaults, loading

INTRODUCTION = """\
<!-- Written by docs/make_settings.py from dqn_cli/settings/. Edit those, not this page. -->
# Settings

Every setting is a flag, a key in a YAML file and a keyword of `dqn_cli.train`:

| flag | file given to `--config` | Python |
|---|---|---|
| `--learning-rate 1e-4` | `learning_rate: 1e-4` | `learning_rate=1e-4` |
| `--hidden 64,64` | `hidden: [64, 64]` | `hidden=(64, 64)` |
| `--no-dueling` | `dueling: false` | `dueling=False` |
| `--env-arg map_name=8x8` | `env_args: {map_name: 8x8}` | `env_args={"map_name": "8x8"}` |

Later sources override earlier ones: the defaults, the defaults for the kind of observation, the
preset, the file, the flags. A run's `config.yaml` holds every setting, so it repeats the run, and
a preset given beside it changes nothing, which the run warns of.

- Counts and intervals are in environment steps, summed over all environments.
- `1e5` and `100_000` are numbers, and `none` unsets a setting. Quotes keep an environment's
  argument as text: `--env-arg 'mode="off"'`. The key in `{0: 1.5}` is a number too.
- An unknown key, a repeated key or a value out of range is refused by name. So is a count such as
  `100.000`, which is a hundred to some and a hundred thousand to others.
"""
KINDS = """\
## Defaults by kind of observation

A discrete observation has only `Discrete` and `MultiDiscrete` parts. A list here is one whose items
are the actions, and it is endless if no episode terminates in 256 random steps.
A grid is a small array with a height and a width that is not read as a
[board](environments.md#boards). An image goes through convolutions, and Atari also takes the
defaults for images. Large convolutions are `nature` and `residual`, and so those of a preset.
The last six columns come on top of the others. They are for actions in parts, for `--memory` on
numbers or discrete values, for a run on numbers with `--eval-env-arg`, for
[pictures on a GPU](gpu.md), and for `--data` with an environment and without.
An empty cell keeps the default above.
"""


def shown(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    if isinstance(value, bool):
        return str(value).lower()
    if value in (None, "", {}):
        return "unset"
    return f"{value:,}" if isinstance(value, int) else str(value)


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def groups() -> list[str]:
    parts = []
    for title, names in itertools.groupby(loading.FIELDS, lambda name: loading.about(name).title):
        rows = [
            [
                f"`{name}`",
                shown(getattr(Settings(), name)),
                loading.about(name).description,
                loading.describe_type(name),
            ]
            for name in names
        ]
        parts += [f"## {title}\n", table(["setting", "default", "meaning", "takes"], rows)]
    return parts


def kinds() -> list[str]:
    columns = {
        "discrete": defaults.TABLE,
        "list": defaults.LIST,
        "endless list": defaults.ENDLESS_LIST,
        "board": defaults.BOARD,
        "board with a player": defaults.PLAYER,
        "grid": defaults.GRID,
        "image": defaults.IMAGE,
        "Atari": defaults.ATARI,
        "large convolutions": defaults.LARGE_CONVOLUTIONS,
        "actions in parts": defaults.PARTS,
        "memory": defaults.MEMORY,
        "held out": defaults.HELD_OUT,
        "GPU": defaults.GPU_IMAGE,
        "head start": defaults.HEAD_START,
        "no environment": defaults.OFFLINE,
    }
    rows = [
        [f"`{name}`", *(shown(own[name]) if name in own else "" for own in columns.values())]
        for name in loading.FIELDS
        if any(name in own for own in columns.values())
    ]
    limits = (
        f"The default `buffer_size` shrinks to fit in {defaults.REPLAY_BYTES / 1e9:g} GB, and the "
        "default `average_steps` grows\nwith a very large `Discrete` observation.\n"
    )
    return [KINDS, table(["setting", *columns], rows), limits]


def presets() -> list[str]:
    rows = []
    for name, file in loading.presets().items():
        own = loading.read_file(file)
        base = f"`{own.pop('preset')}`" if "preset" in own else "the defaults"
        rows.append([f"`{name}`", base, ", ".join(f"`{k}: {shown(v)}`" for k, v in own.items())])
    rows.sort(key=lambda row: (row[1] != "the defaults", row[0]))
    return ["## Presets\n", table(["preset", "extends", "with"], rows)]


def page() -> str:
    return "\n".join([INTRODUCTION, *groups(), *kinds(), *presets()])


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page(), "utf-8")
