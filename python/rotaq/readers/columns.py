"""Chooses the columns for vectors, ids and labels, and converts the last two."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from rotaq.readers.batch import Keys, Options, Places

VECTOR_NAMES = ("embedding", "embeddings", "vector", "vectors", "emb")
# Text that an integer prints as. "007" and "+7" are not, so they stay strings.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def find(names: Sequence[str], wanted: str) -> str:
    """The column that the user named, in any letter case."""
    found = _matches(names, wanted)
    if not found:
        raise ValueError(f"it has nothing named {wanted!r}, only {listed(names)}")
    return found[0]


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:8])) + (", ..." if len(names) > 8 else "")


def vector_column(names: Sequence[str], candidates: Sequence[str], options: Options) -> str:
    """The named column, or else the only candidate, or the only one with a usual name."""
    if options.column is not None:
        return find(names, options.column)
    if not candidates:
        raise ValueError(f"it holds no vectors among {listed(names) or 'its contents'}")
    usual = (*VECTOR_NAMES, "test" if options.queries else "train")
    chosen = candidates if len(candidates) == 1 else [c for c in candidates if _fold(c) in usual]
    if len(chosen) != 1:
        raise ValueError(f"vectors could be in {listed(candidates)}; choose with --column")
    return chosen[0]


class KeyColumn:
    """The ids or the labels of a file. Its first batch decides between integers and strings."""

    def __init__(self, role: str, names: Sequence[str], wanted: str | None, kind: str | None):
        self.role, self.kind = role, kind
        self.name: str | None = None
        if wanted is None:
            usual = (
                _matches(names, role) or _matches(names, f"{role}s") or _matches(names, f"_{role}")
            )
            self.name = usual[0] if usual else None
        elif wanted:
            self.name = find(names, wanted)

    def convert(self, values: Sequence[Any], places: Places, text: bool = False) -> Keys:
        """With `text`, the format has no types, so strings that spell integers are integers."""
        if self.kind is None:
            quoted = not text and any(isinstance(value, str | bytes) for value in values)
            whole = all(_integer(value) is not None for value in values if value not in (None, ""))
            self.kind = "int" if whole and not quoted else "str"
        keys = [self._key(value, places, row) for row, value in enumerate(values)]
        return np.array(keys, np.int64) if self.kind == "int" else keys

    def _key(self, value: Any, places: Places, row: int) -> Any:
        if value is None or value == "" or value != value:
            raise ValueError(
                f"{places[row]} has no {self.role}; fill it in, "
                f"or ignore the column with --{self.role}-column ''"
            )
        if isinstance(value, bytes):
            value = value.decode()
        number = _integer(value)
        if self.kind == "int":
            if number is None:
                raise ValueError(
                    f"{places[row]} has the {self.role} {value!r}, but the others are 64-bit "
                    f"integers; to keep all as text, build with --{self.role}-type str"
                )
            return number
        if number is None and isinstance(value, float | list | dict):
            raise ValueError(f"{places[row]} has the {self.role} {value!r}: no integer or text")
        return str(value if number is None else number)


def key_columns(names: Sequence[str], options: Options) -> tuple[KeyColumn, KeyColumn]:
    return (
        KeyColumn("id", names, options.id_column, options.id_type),
        KeyColumn("label", names, options.label_column, options.label_type),
    )


def _integer(value: Any) -> int | None:
    spelled = isinstance(value, str) and _INTEGER.fullmatch(value)
    # Beyond 2^53 a float no longer says which integer it was.
    exact = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    if (spelled or exact or type(value) is int) and -(2**63) <= int(value) < 2**63:
        return int(value)
    return None


def _fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def _matches(names: Sequence[str], wanted: str) -> list[str]:
    found = [name for name in names if name == wanted]
    found = found or [name for name in names if _fold(name) == _fold(wanted)]
    if len(found) > 1:
        raise ValueError(f"more than one column is named {wanted!r}")
    return found
