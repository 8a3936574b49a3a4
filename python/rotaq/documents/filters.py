"""Turns metadata into rows of the table `fields`, and filters into SQL over that table."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

Filter = Mapping[str, Any] | Callable[[dict[str, Any]], bool]
"""Conditions in MongoDB's notation, or a function of a document's metadata."""

_ORDERS = {"$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}
_NEGATIONS = {"$ne": "$eq", "$neq": "$eq", "$nin": "$in"}
_OPERATORS = ["$eq", "$in", "$all", "$exists", "$substring", "$isubstring", *_ORDERS, *_NEGATIONS]
_LISTS = (list, tuple, set, frozenset)


def fields(value: Any, key: str | None = None) -> Iterator[tuple[str | None, Any]]:
    """Each plain value with its key. Nested keys are joined by dots; a list's items share one."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from fields(item, str(name) if key is None else f"{key}.{name}")
    elif isinstance(value, list | tuple):
        for item in value:
            yield from fields(item, key)
    elif value is not None and value == value:
        yield key, _plain(value)


class Condition:
    """`sql` holds for the `row` of each document that passes; `values` fill its placeholders."""

    def __init__(self, filter: Mapping[str, Any]) -> None:
        self.values: list[Any] = []
        self.sql = self._filter(filter)

    def _filter(self, filter: Any) -> str:
        if not isinstance(filter, Mapping):
            raise TypeError(f"a filter is a dict or a function, not {filter!r}")
        return _joined("$and", [self._clause(key, test) for key, test in filter.items()])

    def _clause(self, key: str, test: Any) -> str:
        if key in ("$and", "$or"):
            return _joined(key, [self._filter(part) for part in _items(key, test)])
        if key == "$not":
            return f"NOT {self._filter(test)}"
        if key.startswith("$"):
            raise ValueError(f"a filter joins conditions with $and, $or and $not, not {key}")
        if not isinstance(test, Mapping):
            test = {"$in" if isinstance(test, _LISTS) else "$eq": test}
        return _joined("$and", [self._test(key, *pair) for pair in test.items()])

    def _test(self, key: str, operator: str, value: Any) -> str:
        if operator in _NEGATIONS:
            return f"NOT {self._test(key, _NEGATIONS[operator], value)}"
        if operator == "$exists":
            return f"{'' if value else 'NOT '}{self._has(key, '1')}"
        if operator == "$eq" and value is None:
            return self._test(key, "$exists", False)
        if operator == "$eq":
            return self._has(key, "value = ?", value)
        if operator == "$in":
            items = [item for item in _items(operator, value) if item is not None]
            listed = self._has(key, f"value IN ({','.join('?' * len(items))})", *items)
            missing = [self._test(key, "$eq", None)] if None in value else []
            return _joined("$or", [listed, *missing])
        if operator == "$all":
            return _joined("$and", [self._test(key, "$eq", v) for v in _items(operator, value)])
        if operator in _ORDERS:
            # SQLite orders every number before every text, which is no answer to the question.
            kind = "value >= ''" if isinstance(value, str) else "value < ''"
            return self._has(key, f"value {_ORDERS[operator]} ? AND {kind}", value)
        if operator in ("$substring", "$isubstring"):
            fold = "casefold" if operator == "$isubstring" else ""
            return self._has(key, f"value >= '' AND instr({fold}(value), {fold}(?))", value)
        raise ValueError(
            f"the filter on {key!r} has {operator!r}; the operators are {', '.join(_OPERATORS)}, "
            "and a nested key is written as 'outer.inner'"
        )

    def _has(self, key: str, test: str, *values: Any) -> str:
        self.values += [key, *map(_plain, values)]
        return f"row IN (SELECT row FROM fields WHERE key = ? AND {test})"


def _joined(operator: str, parts: Sequence[str]) -> str:
    word, if_empty = (" AND ", "1") if operator == "$and" else (" OR ", "0")
    return f"({word.join(parts) or if_empty})"


def _items(operator: str, value: Any) -> list[Any]:
    if not isinstance(value, _LISTS):
        raise TypeError(f"{operator} takes a list, not {value!r}")
    return list(value)


def _plain(value: Any) -> str | float:
    """As SQLite can hold it. Its integers have 64 bits."""
    if not isinstance(value, str | int | float):
        raise TypeError(f"a filter compares with text, numbers and booleans, not {value!r}")
    return float(value) if isinstance(value, int) and value.bit_length() > 63 else value
