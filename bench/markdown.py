"""Tables, and the parts of a page that they replace."""

import re
from collections.abc import Iterable, Sequence


def table(rows: Iterable[Sequence[str]]) -> str:
    """The first row is the heading."""
    heading, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *body])


def code(text: str) -> str:
    """Another program's words, which must stay text."""
    return "`" + " ".join(text.replace("`", "'").replace("<!--", "<! --").split()) + "`"


def rounded(value: float) -> str:
    """To three digits, or to a whole number."""
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def replace_part(page: str, name: str, text: str) -> str:
    begin, end = f"<!-- bench/run: {name} -->\n", "<!-- end -->\n"
    found = re.search(f"{re.escape(begin)}((?:(?!<!--).)*){re.escape(end)}", page, re.DOTALL)
    if not found:
        raise RuntimeError(f"the page lacks the lines '{begin.strip()}' and '{end.strip()}'")
    return f"{page[: found.start(1)]}{text}\n\n{page[found.end(1) :]}"
