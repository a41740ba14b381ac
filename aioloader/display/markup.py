"""Pieces of HTML. Styles are inline and text takes the page's colour, so any theme suits them."""

import base64
import html
from collections.abc import Iterable

RULE = "1px solid rgba(128,128,128,.35)"


def shortened(text: str, most: int) -> str:
    """With anything that UTF-8 can't hold replaced, as in a file's undecodable name."""
    text = text if len(text) <= most else text[: most - 1] + "…"
    return text.encode(errors="replace").decode()


def escaped(text: str) -> str:
    return html.escape(shortened(text, 2000))


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def note(text: str) -> str:
    return f'<div style="opacity:.75;margin:4px 0">{escaped(text)}</div>'


def block(content: str) -> str:
    # Without these classes, Jupyter typesets whatever lies between two dollar signs.
    return (
        '<div class="aioloader tex2jax_ignore mathjax_ignore" '
        f'style="font:13px/1.45 system-ui,sans-serif">{content}</div>'
    )


def table(rows: Iterable[Iterable[str]], *, numeric: bool = False) -> str:
    """Cells are HTML already, and the first of each row names it."""
    style = f"padding:3px 10px;border-top:{RULE};vertical-align:top;max-width:none;text-align:"
    align = "right" if numeric else "left;overflow-wrap:anywhere"
    lines = (
        f'<tr style="background:none"><th style="{style}left">{name}</th>'
        + "".join(f'<td style="{style}{align}">{cell}</td>' for cell in cells)
        + "</tr>"
        for name, *cells in rows
    )
    return (
        '<table style="border-collapse:collapse;table-layout:auto;margin:4px 0;color:inherit;'
        f'font:inherit">{"".join(lines)}</table>'
    )


def page(content: str) -> str:
    return (
        '<!DOCTYPE html>\n<meta charset="utf-8"><meta name="color-scheme" content="light dark">'
        f"<title>aioloader</title>\n{content}\n"
    )
