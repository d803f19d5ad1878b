"""Make a flag of every setting, and the options that several commands share."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import msgspec
import typer

from dqn_cli.errors import InputError
from dqn_cli.settings import loading, notation
from dqn_cli.settings.schema import MAIN


def main_option(name: str, metavar: str | None, text: str) -> Any:
    """An option that help lists in its first group, beside the main settings."""
    return typer.Option(name, help=text, metavar=metavar, rich_help_panel=MAIN, show_default=False)


def count_option(text: str, most: int) -> Any:
    """A whole number, which like a setting may be written as 1e5 or 100_000."""

    def read(given: str | int) -> int:
        try:
            count = msgspec.convert(notation.parse_whole(str(given)), int, strict=False)
        except InputError as error:
            raise typer.BadParameter(str(error)) from None
        except (ValueError, msgspec.ValidationError):
            count = 0
        if not 1 <= count <= most:
            raise typer.BadParameter(f"it takes a whole number from 1 to {most:,}.")
        return count

    return typer.Option(help=text, metavar="N", parser=read)


JSON_HELP = "Print the result as JSON on standard output."
CHECKPOINT_HELP = "A checkpoint, or a run for its best one."
MAX_STEPS_HELP = "Cut episodes here. Unset: the environment's own limit, or 10,000."

JsonFlag = Annotated[bool, typer.Option("--json", help=JSON_HELP)]
MainJsonFlag = Annotated[bool, main_option("--json", None, JSON_HELP)]
ConfigOption = Annotated[
    str | None, main_option("--config", "FILE", "A YAML file of settings. Flags override it.")
]
CheckpointOption = Annotated[str, typer.Option(metavar="FILE_OR_RUN", help=CHECKPOINT_HELP)]
NetworkOption = Annotated[
    str | None,
    typer.Option(metavar="FILE.py:NAME", help="Your own network, if it was trained with one."),
]
EnvArgOption = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="A keyword argument for the environment."),
]

METAVARS = {
    "env": "ENV",
    "data": "ID_OR_PATH",
    "baseline": "FILE.py:NAME",
    "preset": "NAME",
    "hidden": "N,N",
    "init_from": "PATH",
    "until_return": "R",
    "time_limit": "TIME",
}


def flag(name: str) -> str:
    """The flag of a setting. One that holds a dict is given a pair at a time."""
    return "--" + name.replace("_", "-").replace("env-args", "env-arg")


def shown_default(name: str) -> str | None:
    default = loading.FIELDS[name].default
    if isinstance(default, tuple):
        return ",".join(map(str, default))
    if isinstance(default, bool):
        return "on" if default else "off"
    return None if default in (None, "", msgspec.NODEFAULT) else str(default)


def with_settings(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command that takes **settings a flag for each. `given_settings` reads them."""
    own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
    flags = [_parameter(name) for name in loading.FIELDS]
    command.__signature__ = inspect.Signature([*flags, *own])  # type: ignore[attr-defined]
    command.__annotations__ = {p.name: p.annotation for p in (*flags, *own)}
    return command


def given_settings(options: dict[str, Any]) -> dict[str, Any]:
    return {
        name: notation.parse_pairs(value) if isinstance(value, list) else value
        for name, value in options.items()
        if value is not None
    }


def _parameter(name: str) -> inspect.Parameter:
    about, kind = loading.about(name), type(loading.type_of(name)).__name__
    names, default = flag(name), shown_default(name)
    metavar: str | None = METAVARS.get(name) or {"IntType": "N", "FloatType": "X"}.get(kind, "NAME")
    value_type: Any = str  # it is parsed like a value in a file, so the two mean the same
    if kind == "BoolType":
        names, metavar, value_type = f"{names}/--no-{names[2:]}", None, bool
    elif kind == "DictType":
        metavar, value_type = "KEY=VALUE", list[str]
    text = about.description
    if kind == "LiteralType":
        text += f" ({', '.join(loading.type_of(name).values)})"
    text += f" Default: {default}." if default else ""
    option = typer.Option(
        names, help=text, metavar=metavar, rich_help_panel=about.title, show_default=False
    )
    annotation = Annotated[value_type | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
