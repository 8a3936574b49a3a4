"""Splits lines of text into cells, and reads numbers from cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rotaq.readers.lines import MAX_LINE

# What is meant as a number. Some of it, such as an accountant's "(0.5)", is refused when read.
_NUMBER = re.compile(
    r"[-+\u2212]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?|[-+]?(nan|inf)|\(\d*\.\d+\)|\d*\.\d+-",
    re.IGNORECASE,
)
_WHOLE = re.compile(r"[-+]?\d+")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")
_BLANKS = re.compile(r"[ \t\n]+")
_OPENING, _CLOSING = "[{(", "]})"
SPACE = " "


class Row(NamedTuple):
    line: int
    cells: list[str]


def separator(sample: Sequence[str]) -> str:
    """The separator that splits most lines into cells with the most numbers.

    A comma comes late, because it may be a decimal mark or lie within a list.
    """

    def merit(candidate: str) -> float:
        try:
            rows = list(split(sample, candidate, strict=False))
        except ValueError:
            return 0
        widths = Counter(len(row.cells) for row in rows if any(map(is_numeric, row.cells)))
        widths.pop(1, None)
        if not widths:
            return 0
        # Lists that were cut in two show that this separator only occurs within them.
        last = rows[-1].cells
        torn = any(
            c[:1] in tuple(_OPENING) and c[-1] not in _CLOSING and is_number(c[1:]) for c in last
        )
        return 0 if torn else sum(widths.values()) / len(rows)

    merits = {candidate: merit(candidate) for candidate in ("\t", ";", "|", ",", SPACE)}
    best = max(merits.values())
    # With nothing to split, each line is one cell: a bare list, or a single number.
    return next(c for c, value in merits.items() if value >= 0.8 * best) if best else "\t"


def split(lines: Iterable[str], separator: str, strict: bool = True) -> Iterator[Row]:
    """Leaves out empty rows. Between spaces nothing is quoted, since `"` is a word to GloVe."""
    if separator == SPACE:
        for number, line in enumerate(lines, 1):
            if text := line.strip(" \t\n"):
                yield Row(number, _BLANKS.split(text))
        return
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    number = 1
    try:
        for cells in reader:
            stripped = [cell.strip() for cell in cells]
            if any(stripped):
                yield Row(number, stripped)
            number = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {number} has a misplaced quotation mark ({error})") from error


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) and cell.count(".") < 2


def is_whole(cell: str) -> bool:
    return bool(_WHOLE.fullmatch(cell))


def items(cell: str) -> list[str]:
    """The values of "[1, 2]", "{1,2}" or NumPy's "[1 2]"."""
    if cell[:1] in tuple(_OPENING) and cell[-1] in _CLOSING:
        cell = cell[1:-1]
    return [item.strip() for item in cell.split(",")] if "," in cell else cell.split()


def is_list(cell: str) -> bool:
    """It takes enough values not to be one number, as "1,5", "1 500" or a negative "(1)" are."""
    values = items(cell)
    enough = len(values) >= {"[]": 1, "{}": 1, "()": 2}.get(cell[:1] + cell[-1:], 3)
    return enough and not _GROUPED.fullmatch(cell) and all(map(is_number, values[:3]))


def is_numeric(cell: str) -> bool:
    return is_number(cell) or is_list(cell)


def decimal_mark(rows: Sequence[Row], columns: Sequence[int]) -> str:
    """A comma if the cells use one and cannot be whole numbers with thousands set apart."""
    found = [(row.line, row.cells[c]) for row in rows for c in columns if c < len(row.cells)]
    commas = [(line, cell) for line, cell in found if "," in cell and is_number(cell)]
    if not commas or any("." in cell for _, cell in found):
        return "."
    if all(_GROUPED.fullmatch(cell) for _, cell in commas):
        line, cell = commas[0]
        raise ValueError(
            f"line {line} has {cell!r}, whose comma may mark decimals or thousands; "
            "pass --decimal , for decimals, or save it without thousands separators"
        )
    return ","


def number(cell: str, decimal: str) -> float:
    if "_" in cell or (decimal == "," and "." in cell):
        raise ValueError(cell)
    return float(cell.replace(decimal, ".").replace("\N{MINUS SIGN}", "-"))
