"""The table that `rotaq eval` and `rotaq demo` print."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from rotaq.evaluation.contenders import Contender, DecodedSearch, RotaqIndex, one_by_one
from rotaq.evaluation.dataset import Dataset, recall
from rotaq.evaluation.timing import interleaved, machine, seconds
from rotaq.report import Table, progress

_SINGLE_QUERIES = 50


def compare_widths(
    data: Dataset,
    widths: Sequence[float],
    k: int,
    options: Mapping[str, Any],
    quantizers: Mapping[str, Callable[..., Any]],
) -> Table:
    """Measures an index with `options` at each width, and each of `quantizers` beside it."""
    count = len(data.rows)
    if k > count:
        raise ValueError(f"k is {k:,}, but there are only {count:,} rows to search")
    columns = {"quantizer": "", "bits": "g", f"recall@{k}": ".3f", "bytes a row": ",.1f"}
    columns |= {"times smaller": ".1f", "adds/s": ",.0f", "queries/s": ",.0f", "ms alone": ".3f"}
    note = f"Against exact search and float32; queries/s is for a batch. {machine()}."
    table = Table(str(data), columns, note)
    with progress("Measuring") as advance:
        truth = data.neighbours(k)
        for done, bits in enumerate(widths, 1):
            contenders: list[Contender] = [RotaqIndex(bits, **options)]
            contenders += [DecodedSearch(name, make, bits) for name, make in quantizers.items()]
            for contender in contenders:
                adding = seconds(partial(contender.build, data.rows, data.metric))
                found = recall(contender.search(data.queries, k), truth)
                size = contender.size() / count
                speeds = _speeds(contender, data, k) if contender is contenders[0] else (None, None)
                table.add(
                    contender.name, bits, found, size, 4 * data.dim / size, count / adding, *speeds
                )
            advance(done / len(widths))
    return table


def _speeds(contender: Contender, data: Dataset, k: int) -> tuple[float, float]:
    few = data.queries[:_SINGLE_QUERIES]
    jobs: dict[str, Callable[[], object]] = {
        "batch": partial(contender.search, data.queries, k),
        "alone": partial(one_by_one, contender, few, k),
    }
    times = interleaved(jobs, rounds=3)
    return len(data.queries) / times["batch"], 1e3 * times["alone"] / len(few)
