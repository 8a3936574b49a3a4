"""Works out from the first rows of a text table where its header, vectors, ids and labels are."""

import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile, zip_longest

from rotaq.readers.batch import Options
from rotaq.readers.cells import Row, decimal_mark, is_list, is_number, is_numeric, is_whole, items
from rotaq.readers.columns import find, key_columns, listed, vector_column

_NUMBERED = re.compile(r"(.*?)(\d+)")
# Names of a first column of text that make it the ids. pandas and R leave theirs unnamed.
_ID_NAMES = ("", "word", "token", "key")


class Layout:
    """Columns are also named by their positions, from "1"."""

    def __init__(self, sample: Sequence[Row], options: Options) -> None:
        self.header, self.start = _find_header(sample, options.header)
        self.rows = sample[self.start :]
        if not self.rows:
            raise ValueError("it holds no vectors")
        self.width = statistics.mode(len(row.cells) for row in self.rows)
        titles = self.header or []
        if any(titles[self.width :]):
            raise ValueError(
                f"line {self.rows[0].line} has {self.width} cells, but the header has {len(titles)}"
            )
        self.names = _column_names(titles, self.width)
        self.options = options = self._resolve_positions(options)
        self.ids, self.labels = key_columns(self.names, options)
        first_name = titles[0].casefold() if titles else ""
        first_is_text = self._filled(0) and not self._mostly(0, is_numeric)
        first_is_free = self.names[0] not in (self.labels.name, options.column)
        lacks_ids = options.id_column is None and self.ids.name is None
        if lacks_ids and first_is_text and first_is_free and first_name in _ID_NAMES:
            self.ids.name = self.names[0]
        self.list_column, self.columns = self._find_vectors()
        self.decimal = options.decimal or decimal_mark(self.rows, self.columns)
        if self.list_column is None:
            self.dim = len(self.columns)
        else:
            self.decimal = "."
            self.dim = statistics.mode(len(items(cell)) for cell in self._filled(self.list_column))

    def _resolve_positions(self, options: Options) -> Options:
        def named(wanted: str | None) -> str | None:
            if wanted and wanted not in self.names and wanted.isdecimal():
                return self.names[int(wanted) - 1] if 0 < int(wanted) <= self.width else wanted
            return wanted

        ids, labels = named(options.id_column), named(options.label_column)
        return replace(options, column=named(options.column), id_column=ids, label_column=labels)

    def _filled(self, column: int) -> list[str]:
        cells = (row.cells[column] for row in self.rows if len(row.cells) == self.width)
        return [cell for cell in cells if cell]

    def _mostly(self, column: int, test: Callable[[str], bool]) -> bool:
        """A few damaged cells must not change what a column is; they are reported when read."""
        cells = self._filled(column)
        return bool(cells) and 2 * sum(map(test, cells)) >= len(cells)

    def _find_vectors(self) -> tuple[int | None, list[int]]:
        """The one column of lists, or else the columns with one coordinate each."""
        wanted = self.options.column
        if wanted and ":" in wanted and wanted not in self.names:
            first, last = wanted.split(":", 1)
            start = self.names.index(find(self.names, first)) if first else 0
            stop = self.names.index(find(self.names, last)) + 1 if last else self.width
            return None, list(range(start, stop))
        keys = (self.ids.name, self.labels.name)
        free = [at for at, name in enumerate(self.names) if name not in keys]
        lists = [self.names[at] for at in free if self._mostly(at, is_list)]
        numbers = [at for at in free if self._mostly(at, is_number)]
        series = self._numbered_series(free)
        if wanted or (lists and not series):
            column = self.names.index(vector_column(self.names, lists, self.options))
            if not self._mostly(column, is_list):
                raise ValueError(f"column {wanted!r} holds no lists; name a range as FIRST:LAST")
            return column, []
        return None, series or self._plain_columns(numbers)

    def _numbered_series(self, free: list[int]) -> list[int]:
        """Columns named like "dim_0", "dim_1", ..., in the order of their numbers."""
        groups: dict[str, list[tuple[int, int]]] = {}
        for at in free:
            title = self.header[at] if self.header and at < len(self.header) else ""
            if match := _NUMBERED.fullmatch(title.casefold()):
                groups.setdefault(match[1], []).append((int(match[2]), at))
        found = [sorted(group) for group in groups.values() if len(group) > 1]
        found = [group for group in found if any(self._mostly(at, is_number) for _, at in group)]
        if len(found) > 1:
            firsts = listed([self.names[group[0][1]] for group in found])
            raise ValueError(f"vectors could start at {firsts}; choose with --column FIRST:LAST")
        for group in found:
            if [n for n, _ in group] != list(range(group[0][0], group[0][0] + len(group))):
                raise ValueError(
                    f"the numbers of the columns from {self.names[group[0][1]]!r} skip or repeat; "
                    "if that is meant, name them with --column FIRST:LAST"
                )
        return [at for group in found for _, at in group]

    def _plain_columns(self, numbers: list[int]) -> list[int]:
        if self.header and not self.header[0]:
            numbers = [at for at in numbers if at]  # the row numbers of pandas and R
        if not numbers:
            raise ValueError(f"line {self.rows[0].line} and those after it hold no vectors")
        keys = (self.ids.name, self.labels.name)
        columns = [at for at in range(numbers[0], numbers[-1] + 1) if self.names[at] not in keys]
        whole = [at for at in numbers if all(map(is_whole, self._filled(at)))]
        varied = [at for at in whole if len(set(self._filled(at))) > 1]
        for edge in (numbers[0], numbers[-1]):
            if edge in varied and len(whole) <= min(2, len(numbers) - 2):
                name = self.names[edge]
                raise ValueError(
                    f"column {name!r} holds whole numbers, unlike the others; say what it is with "
                    f"--id-column {name}, --label-column {name} or --column FIRST:LAST"
                )
        return columns


def _column_names(titles: Sequence[str], width: int) -> list[str]:
    taken = set(titles)
    unnamed = (f"unnamed_{n}" if str(n) in taken else str(n) for n in range(1, width + 1))
    return [title or other for title, other in zip_longest(titles[:width], unnamed)]


def _find_header(sample: Sequence[Row], declared: bool | None) -> tuple[list[str] | None, int]:
    """The header's cells, and the position of the first row of data. Titles above are skipped."""
    counts = [sum(map(is_numeric, row.cells)) for row in sample]
    typical = statistics.median_high([count for count in counts if count] or [1])
    has_list = any(map(is_list, sample[-1].cells))

    def is_data(at: int) -> bool:
        listed = has_list and any(map(is_list, sample[at].cells))
        return listed or (not has_list and 2 * counts[at] >= typical)

    start = next((at for at in range(len(sample)) if is_data(at)), len(sample))
    if start == len(sample) or declared is False:
        return None, start
    first = sample[start]
    filled = sum(map(bool, first.cells))

    def fits(row: Row) -> bool:
        aligned = abs(len(row.cells) - len(first.cells)) <= max(1, filled // 2)
        return aligned and 2 * sum(map(bool, row.cells)) > filled

    if above := [row.cells for row in takewhile(fits, reversed(sample[:start]))]:
        # A row of units or of groups repeats itself, as names do not.
        return max(above, key=lambda cells: len(set(cells) - {""})), start
    if declared or _counts_up(first, sample[start + 1 :]):
        return first.cells, start + 1
    return None, start


def _counts_up(row: Row, later: Sequence[Row]) -> bool:
    """Whether this is the header "0,1,2" that pandas gives to unnamed columns."""
    numbers = [cell for cell in row.cells if is_number(cell)]
    series = ([str(n) for n in range(first, first + len(numbers))] for first in (0, 1))
    if len(numbers) < 2 or numbers not in series:
        return False
    fractions = any(is_number(c) and not is_whole(c) for other in later for c in other.cells)
    if not fractions and row.cells[0]:
        raise ValueError(f"line {row.line} may be a header or a row; pass --header or --no-header")
    return True
