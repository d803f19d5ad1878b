"""Help in groups, as plain text: Rich's tables take longer to draw than the command to start."""

from typing import Any

import typer
from typer.core import TyperCommand

FLAG_COLUMN = 22


class GroupedHelp(TyperCommand):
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
