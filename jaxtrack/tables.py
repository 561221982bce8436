"""Format tables and untrusted text for a terminal or a Markdown page."""

import re
from collections.abc import Sequence


def format_markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """Return a table whose header is `rows[0]`, with Markdown and HTML syntax in the cells escaped."""
    lines = [[re.sub(r"[\\|<`\[*]", r"\\\g<0>", replace_unprintable(cell)) for cell in row] for row in rows]
    lines.insert(1, ["---"] * len(lines[0]))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def replace_unprintable(text: str) -> str:
    """Replace each unprintable character, such as a newline or a terminal escape, with `?`."""
    return "".join(character if character.isprintable() else "?" for character in text)
