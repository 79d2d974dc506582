"""Formatting of tables for terminals and notebooks. The first row is the header."""

import html
from collections.abc import Sequence

type Rows = Sequence[Sequence[str]]


def format_text_table(rows: Rows) -> str:
    """Return a plain-text table, with the first column left-aligned and the rest right-aligned."""
    first_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ([row[0].ljust(first_width), *map(str.rjust, row[1:], widths)] for row in rows)
    return "\n".join("  ".join(line).rstrip() for line in lines)


def format_html_table(rows: Rows) -> str:
    """Return an HTML table, with every cell escaped."""
    body = _format_html_row(rows[0], "th") + "".join(
        _format_html_row(row, "td") for row in rows[1:]
    )
    # These CSS classes stop a notebook from interpreting dollar signs as MathJax delimiters.
    return f'<table class="tex2jax_ignore mathjax_ignore">{body}</table>'


def _format_html_row(row: Sequence[str], tag: str) -> str:
    first, *rest = (html.escape(cell.strip()) for cell in row)
    cells = "".join(f"<{tag}>{cell}</{tag}>" for cell in rest)
    return f'<tr><{tag} style="text-align: left">{first}</{tag}>{cells}</tr>'
