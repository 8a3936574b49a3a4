"""Tables and progress bars for the terminal. Text that users supplied is never interpreted."""

import json
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

# Rich takes a quarter of a millisecond to lay out a row.
_MOST_FITTED_ROWS = 1000


@dataclass
class Table:
    """Rows of plain values, which are formatted only when shown.

    `columns` maps each heading to the format of its numbers, such as ".3f"; "" marks text.
    """

    title: str
    columns: dict[str, str]
    note: str = ""
    rows: list[dict[str, Any]] = field(default_factory=list)

    def add(self, *values: Any) -> None:
        """Appends a row, one value a column. None leaves a cell empty."""
        self.rows.append(dict(zip(self.columns, values, strict=True)))

    def where(self, heading: str, value: Any) -> list[dict[str, Any]]:
        return [row for row in self.rows if row[heading] == value]

    def to_json(self) -> dict[str, Any]:
        rows = [{_key(heading): value for heading, value in row.items()} for row in self.rows]
        return {"title": self.title, "note": self.note, "rows": rows}


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def human_size(nbytes: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if nbytes < 1024 or unit == "GiB":
            break
        nbytes /= 1024
    return f"{nbytes:,.0f} {unit}" if unit == "bytes" else f"{nbytes:,.1f} {unit}"


def print_json(value: Any) -> None:
    """Prints strict JSON: NaN and the infinities become null."""
    print(json.dumps(_plain(value), allow_nan=False))


def print_facts(facts: dict[str, Any], as_json: bool = False) -> None:
    """Prints one named value a line. Names that end in "bytes" hold sizes."""
    if as_json:
        print_json({_key(name): value for name, value in facts.items()})
        return
    width = max(map(len, facts))
    for name, value in facts.items():
        if value is not None:
            shown = human_size(value) if name.endswith("bytes") else _cell(value, ",")
            print(f"{name.removesuffix(' bytes'):{width}}  {shown}")


def print_tables(tables: Sequence[Table], as_json: bool = False) -> None:
    if as_json:
        print_json([table.to_json() for table in tables])
        return
    for table in tables:
        rows = [
            [_cell(row[name], spec) for name, spec in table.columns.items()] for row in table.rows
        ]
        fitted = sys.stdout.isatty() and len(rows) <= _MOST_FITTED_ROWS
        (_print_fitted if fitted else _print_padded)(table, rows)


def _print_fitted(table: Table, rows: list[list[str]]) -> None:
    """Folds cells so that the table fits the terminal."""
    from rich import box
    from rich.console import Console
    from rich.table import Table as Grid

    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading, spec in table.columns.items():
        grid.add_column(printable(heading), justify="right" if spec else "left", overflow="fold")
    for row in rows:
        grid.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(printable(table.title), style="bold")
    console.print(grid)
    if table.note:
        console.print(printable(table.note), style="dim")
    console.print()


def _print_padded(table: Table, rows: list[list[str]]) -> None:
    rows = [[printable(heading) for heading in table.columns], *rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    specs = zip(table.columns.values(), widths, strict=True)
    line = "   ".join(f"{{:{'>' if spec else '<'}{width}}}" for spec, width in specs)
    heading, *body = (line.format(*row) for row in rows)
    note = [printable(table.note)] if table.note else []
    print(printable(table.title), heading, "-" * len(heading), *body, *note, "", sep="\n")


@contextmanager
def progress(description: str) -> Iterator[Callable[[float], None]]:
    """Shows a bar on standard error, if that is a terminal. Yields a function of the share done."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(description), total=1.0)
        yield lambda done: bar.update(task, completed=done)


def _key(heading: str) -> str:
    return heading.lower().replace(" ", "_")


def _cell(value: Any, spec: str) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return printable(value) if isinstance(value, str) else format(value, spec)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
