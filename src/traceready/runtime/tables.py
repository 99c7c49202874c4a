"""The look that all reports on graphs share."""

import io

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table


def table(*headings: str) -> Table:
    rows = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        rows.add_column(heading, overflow="fold")
    return rows


def plain(report: RenderableType) -> str:
    """Render without colour, and without wrapping lines, which would break paths."""
    text = io.StringIO()
    Console(file=text, width=1000, color_system=None, force_jupyter=False).print(report)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
