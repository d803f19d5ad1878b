"""What a terminal and a notebook both show of a run: its words and its chart."""


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.4g}"


def several(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"
