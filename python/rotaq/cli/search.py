"""rotaq search"""

from pathlib import Path
from typing import Any

from click import argument, command, option

import rotaq
from rotaq.cli import options as o
from rotaq.cli.files import batches, parse_key, parse_label, read_ids
from rotaq.report import Table, print_json, print_tables


@command()
@o.index_file
@argument("queries", type=o.PATH, required=False)
@option("--like", metavar="ID", multiple=True, help="Query with this stored row. Repeatable.")
@o.neighbours
@option("--label", help="Only rows with this label.")
@option("--allow", type=o.PATH, help="Only the ids in this file, one a line.")
@option("--rerank", type=o.PATH, help="Rescore with this .npy file, whose row i has the id i.")
@option("--effort", type=float, help="More finds more; less is faster.")
@option("--exhaustive", is_flag=True, help="Score every row.")
@o.reading(labels=False)
@o.json
def search(
    path: Path,
    queries: Path | None,
    like: tuple[str, ...],
    k: int,
    label: str | None,
    allow: Path | None,
    rerank: Path | None,
    effort: float | None,
    exhaustive: bool,
    reading: dict[str, Any],
    as_json: bool,
) -> None:
    """Find the nearest rows for each vector in the file QUERIES."""
    import numpy as np

    if (queries is None) == (not like):
        raise ValueError("give either a file of queries or --like ID")
    index = rotaq.Index.load(path, mmap=True)
    settings: dict[str, Any] = {
        "k": max(1, min(k, len(index))),
        "label": parse_label(label, index),
        "allow": read_ids(allow, index) if allow else None,
        "rerank": _mapped(rerank) if rerank else None,
        "effort": effort,
        "exhaustive": exhaustive,
    }
    results: list[dict[str, Any]] = []

    def answer(names: Any, vectors: Any) -> None:
        for name, scores, ids in zip(names, *index.search(vectors, **settings), strict=True):
            found = np.isfinite(scores) & np.array([id_ not in (None, -1) for id_ in ids])
            matches = np.asarray(ids, object)[found].tolist()
            results.append({"query": name, "ids": matches, "scores": scores[found].tolist()})

    if like:
        stored = [parse_key(text, index.id_type, "id") for text in like]
        for id_ in stored:
            if id_ not in index:
                raise ValueError(f"{path} has no id {id_!r}")
        answer(stored, index.reconstruct(stored))
    elif queries:
        for batch in batches(queries, {**reading, "queries": True}):
            count, dim = batch.vectors.shape
            if dim != index.dim:
                raise ValueError(f"{queries}: its vectors have {dim} values, not {index.dim}")
            numbers = range(len(results), len(results) + count)
            answer(numbers if batch.ids is None else np.array(batch.ids, object), batch.vectors)

    if as_json:
        print_json(results)
    else:
        print_tables([_table(results, index.metric, path)])


def _mapped(path: Path) -> Any:
    import numpy as np

    try:
        return np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"{path}: --rerank takes a .npy file of numbers ({error})") from error


def _table(results: list[dict[str, Any]], metric: str, path: Path) -> Table:
    score = {"cosine": "cosine", "ip": "inner product", "l2": "squared distance"}[metric]
    table = Table(f"Nearest rows in {path}", {"query": "", "rank": "d", "id": "", score: ".6g"})
    for result in results:
        for rank, match in enumerate(zip(result["ids"], result["scores"], strict=True), 1):
            table.add(result["query"], rank, *match)
        if not result["ids"]:
            table.add(result["query"], None, "(no row matches)", None)
    return table
