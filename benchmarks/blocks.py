"""Put generated Markdown between `<!-- name -->` and `<!-- /name -->` in a written page."""

from collections.abc import Iterable, Sequence
from pathlib import Path


def fill(page: Path, name: str, content: str) -> None:
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, _, rest = page.read_text(encoding="utf-8").partition(opening)
    _, closed, after = rest.partition(closing)
    if not closed:
        raise LookupError(f"{page.name} has no block {opening} ... {closing}")
    text = f"{before}{opening}\n\n{content.strip()}\n\n{closing}{after}"
    page.write_text(text, encoding="utf-8")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
