"""The LangChain store beside its FAISS store, and the LlamaIndex store beside its built-in one."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from bench import cache
from bench.data import datasets
from bench.settings import Settings
from rotaq.evaluation.dataset import Dataset, Ids, recall
from rotaq.evaluation.timing import interleaved, seconds
from rotaq.imports import require
from rotaq.report import Table

_QUERIES = 50
_TEXT = "A passage of about the size that a text splitter leaves. " * 9
# For each filter, the number of equal groups of which it keeps one.
_FILTERS = {"half": 2, "thousandth": 1000}
# LlamaIndex's own store scores in Python, one row at a time.
_NODES, _NODE_QUERIES = 10_000, 3


def run(settings: Settings) -> Iterator[Table]:
    for data in datasets(settings, ["embedding-like"], rows=100_000, dim=768):
        with tempfile.TemporaryDirectory() as folder:
            truth = cache.neighbours(settings, data, settings.k[0])
            yield from _langchain(data, truth, Path(folder, "store"), settings.rounds)
        yield _llama_index(data, settings.k[0], settings.rounds)


def _metadata(row: int) -> dict[str, int]:
    return {name: row % groups for name, groups in _FILTERS.items()}


def _langchain(data: Dataset, truth: Ids, path: Path, rounds: int) -> Iterator[Table]:
    from langchain_core.embeddings import FakeEmbeddings

    from rotaq.langchain import RotaqVectorStore

    faiss = require("faiss", "faiss")
    community = require("langchain_community.vectorstores", "bench-adapters")
    docstore = require("langchain_community.docstore", "bench-adapters").InMemoryDocstore()
    unused = FakeEmbeddings(size=data.dim)
    ours = RotaqVectorStore(unused, path)
    theirs = community.FAISS(unused, faiss.IndexFlatL2(data.dim), docstore, {})
    stores: dict[str, Any] = {"rotaq": ours, "FAISS": theirs}
    count, k = len(data.rows), truth.shape[1]
    pairs = [(_TEXT, row) for row in data.rows]
    added = pairs, list(map(_metadata, range(count))), list(map(str, range(count)))
    adding = {name: seconds(partial(each.add_embeddings, *added)) for name, each in stores.items()}
    opening = {"rotaq": seconds(partial(RotaqVectorStore, unused, path))}
    queries = data.queries[:_QUERIES].tolist()

    def search(store: Any, filter: Any) -> list[list[int]]:
        found = (store.similarity_search_by_vector(query, k, filter=filter) for query in queries)
        return [[int(document.id) for document in each] for each in found]

    sizes = {"rotaq": ours.store.nbytes, "FAISS": theirs.index.codes.size()}
    table = Table(
        f"LangChain stores of {data}",
        {"store": "", "vector bytes": ",d", "times smaller": ".2f", "seconds to add": ".2f"}
        | {"seconds to open": ".3f"},
        "rotaq's add includes writing its file; FAISS's stays in memory.",
    )
    for name, size in sizes.items():
        table.add(name, size, sizes["FAISS"] / size, adding[name], opening.get(name))
    yield table

    table = Table(
        f"similarity_search_by_vector, k = {k}",
        {"filter keeps": "", "store": "", "ms": ".3f", "our speed-up": ".1f", "results": ".1f"}
        | {"recall": ".3f"},
        "The FAISS store filters its 20 best, so it may return fewer than k.",
    )
    for kept in ("all", *_FILTERS):
        filter = None if kept == "all" else {kept: 0}
        groups = _FILTERS.get(kept, 1)
        part = Dataset(data.name, data.rows[::groups], data.queries[:_QUERIES], data.metric)
        best = truth[:_QUERIES] if groups == 1 else groups * part.neighbours(k)
        jobs = {name: partial(search, store, filter) for name, store in stores.items()}
        found = {name: job() for name, job in jobs.items()}
        times = interleaved(jobs, rounds)
        for name, time in times.items():
            results = sum(map(len, found[name])) / len(queries)
            cells = 1e3 * time / len(queries), time / times["rotaq"], results
            table.add(kept, name, *cells, recall(found[name], best))
    yield table


def _llama_index(data: Dataset, k: int, rounds: int) -> Table:
    from llama_index.core.schema import TextNode
    from llama_index.core.vector_stores import SimpleVectorStore, VectorStoreQuery

    from rotaq.llama_index import RotaqVectorStore

    rows = enumerate(data.rows[:_NODES].tolist())
    nodes = [TextNode(text=_TEXT, embedding=row, metadata=_metadata(at)) for at, row in rows]
    queries = [VectorStoreQuery(query, k) for query in data.queries[:_NODE_QUERIES].tolist()]
    stores: dict[str, Any] = {"rotaq": RotaqVectorStore(), "built-in": SimpleVectorStore()}
    adding = {name: seconds(partial(store.add, nodes)) for name, store in stores.items()}

    def ask(query: Callable[[Any], Any]) -> list[Any]:
        return list(map(query, queries))

    times = interleaved({name: partial(ask, store.query) for name, store in stores.items()}, rounds)
    columns = {"store": "", "seconds to add": ".2f", "ms a query": ".3f", "our speed-up": ".0f"}
    table = Table(f"LlamaIndex stores of {len(nodes):,} nodes", columns)
    for name, time in times.items():
        table.add(name, adding[name], 1e3 * time / len(queries), time / times["rotaq"])
    return table
