"""Help in groups, as plain text: Rich's tables take longer to draw than the command to start."""

from typing import Any

import typer
from typer.core import TyperCommand

from dqn_cli.cli.options import flag
from dqn_cli.machine import shell_command
from dqn_cli.settings.loading import OTHER_NAMES

FLAG_COLUMN = 22


class GroupedHelp(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Say what was meant by a value without its option, or by another tool's flag."""
        first, flags = self.params[0], {name for p in self.params for name in p.opts}
        if args and not args[0].startswith("-") and first.param_type_name == "option":
            meant = shell_command(first.opts[0], args[0])
            ctx.fail(f"A value needs its option. Did you mean {ctx.command_path} {meant}?")
        for given in (word.partition("=")[0] for word in args if word.startswith("--")):
            name = OTHER_NAMES.get(given[2:].replace("-", "_"))
            if name and flag(name) in flags:
                ctx.fail(f"No such option: {given}. Did you mean {flag(name)}?")
        return super().parse_args(ctx, args)

    def get_short_help_str(self, limit: int = 0) -> str:
        """The whole first paragraph, where Click would cut it to a line."""
        return " ".join((self.help or "").partition("\n\n")[0].split())

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.params:
            if record := parameter.get_help_record(ctx):
                title = getattr(parameter, "rich_help_panel", None)
                title = title or f"{parameter.param_type_name.title()}s"
                groups.setdefault(title, []).append(record)
        for title, records in groups.items():
            with formatter.section(typer.style(title, bold=True)):
                formatter.write_dl(records, col_max=FLAG_COLUMN)
