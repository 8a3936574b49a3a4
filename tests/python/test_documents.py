"""The document store behind the LangChain and LlamaIndex adapters."""

import random
import resource
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import rotaq
from rotaq.documents import DocumentStore, Record

DIM = 64


def vector_of(text):
    return np.random.default_rng(list(text.encode())).standard_normal(DIM, np.float32)


def put(store, texts, metadata=lambda id_: {}):
    """`texts` maps ids to texts. Each vector follows from its text."""
    records = [Record(id_, text, metadata(id_)) for id_, text in texts.items()]
    store.upsert(records, [vector_of(text) for text in texts.values()])


def in_step(store):
    """The texts by id, once every document has been found by its own vector."""
    records = store.get()
    assert len(store) == len(records)
    for record in records:
        found = store.search(vector_of(record.text), 1)
        assert found.records == [record] and found.scores[0] > 0.9
    return {record.id: record.text for record in records}


def test_random_changes_by_two_handles_agree_with_a_dict(tmp_path):
    rng, model = random.Random(0), {}
    handles = [DocumentStore(tmp_path / "s"), DocumentStore(tmp_path / "s")]
    for turn in range(120):
        store = rng.choice(handles)
        ids = [f"id{rng.randrange(60)}" for _ in range(rng.choice([1, 2, 30]))]
        if rng.random() < 0.6:
            put(store, changed := {id_: f"{id_} of turn {turn}" for id_ in ids})
            model |= changed
        else:
            assert store.delete(ids) == len([model.pop(id_) for id_ in set(ids) & set(model)])
        if turn % 10 == 0:
            handles[turn // 10 % 2] = DocumentStore(tmp_path / "s")
            assert in_step(handles[0]) == in_step(handles[1]) == model


WRITER = """
import itertools, sys
from rotaq.documents import DocumentStore
from test_documents import put
store = DocumentStore(sys.argv[1])
for turn in itertools.count(int(sys.argv[2])):
    put(store, {f"id{i}": f"{turn} {i}" for i in range(turn % 3, 12, 3)})
    print(turn, flush=True)
"""


def test_kills_leave_vectors_and_texts_in_step(tmp_path, request):
    path, rng = tmp_path / "s", random.Random(0)
    put(DocumentStore(path), {f"other{i}": f"other {i}" for i in range(100)})
    for round_ in range(4):
        command = [sys.executable, "-c", WRITER, path, str(round_ * 10**6)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=request.path.parent) as writer:
            first = writer.stdout.readline()
            time.sleep(rng.random() / 20)
            writer.kill()
            confirmed = int([first, *writer.stdout][-1])
        texts = in_step(DocumentStore(path))
        turns = [int(text.split()[0]) for id_, text in texts.items() if id_.startswith("id")]
        assert max(turns) in (confirmed, confirmed + 1) and turns.count(max(turns)) == 4


def test_a_failed_change_changes_nothing(tmp_path):
    store = DocumentStore(tmp_path / "s")
    put(store, before := {"a": "one", "b": "two"})
    records = [Record("a", "new", {}), Record("c", "new", {})]
    with pytest.raises(ValueError, match="row 1 has NaN"):
        store.upsert(records, [np.ones(DIM), np.full(DIM, np.nan)])
    with pytest.raises(ValueError, match=str(DIM)):
        store.upsert(records, np.ones((2, 3)))
    with pytest.raises(TypeError, match="document 'a': its metadata must be JSON"):
        put(store, {"a": "new"}, lambda id_: {"when": object()})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(sqlite3.OperationalError):
            put(store, {"a": "new"} | {f"id{i}": f"{i}" * 99 for i in range(999)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert in_step(store) == in_step(DocumentStore(tmp_path / "s")) == before


def test_save_replaces_only_stores_and_their_readers_follow(tmp_path):
    store, reader = DocumentStore(bits=3), DocumentStore(tmp_path / "s")
    put(reader, {"old": "old"})
    put(store, texts := {"a\0'\"": "é\0\n", "": ""})
    store.save(tmp_path / "s")
    assert in_step(reader) == texts
    with pytest.raises(ValueError, match="made with bits=3"):
        DocumentStore(tmp_path / "s", bits=4)

    (tmp_path / "notes").write_text("my notes")
    with closing(sqlite3.connect(tmp_path / "theirs")) as db:
        db.execute("CREATE TABLE t (x)")
    for path in (tmp_path / "notes", tmp_path / "theirs"):
        content = path.read_bytes()
        for use in (store.save, DocumentStore):
            with pytest.raises(rotaq.FormatError, match=path.name):
                use(path)
        assert path.read_bytes() == content
    with pytest.raises(FileNotFoundError):
        DocumentStore(tmp_path / "no" / "s")


def test_threads_share_a_store():
    store = DocumentStore()

    def work(number):
        put(store, {f"id{number}": f"{number}"})
        return store.search(vector_of(f"{number}"), 1).records[0].text

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(100))) == [f"{n}" for n in range(100)]


def describe(id_):
    n = int(id_)
    odd = {"odd": True, "size": "large"} if n % 2 else {"size": n / 10, "odd": None}
    return {"n": n, "by": {"name": f"Émile {n % 7}"}, "tags": [n % 3, n % 5], "'.\"": n % 9, **odd}


@pytest.fixture(scope="module")
def described():
    store = DocumentStore()
    put(store, {f"{n}": f"text {n}" for n in range(400)}, describe)
    return store


@pytest.mark.parametrize(
    ("filter", "passes"),
    [
        ({}, lambda n: True),
        ({"n": 17}, lambda n: n == 17),
        ({"n": "17"}, lambda n: False),
        ({"n": [1, 2, 10**30]}, lambda n: n in (1, 2)),
        ({"n": {"$gte": 10, "$lt": 300}, "odd": True}, lambda n: 10 <= n < 300 and n % 2),
        ({"n": {"$nin": [1, 2]}}, lambda n: n not in (1, 2)),
        ({"n": {"$in": []}}, lambda n: False),
        ({"size": {"$gt": 20}}, lambda n: n > 200 and n % 2 == 0),
        ({"size": {"$lte": "large"}}, lambda n: n % 2),
        ({"odd": None}, lambda n: n % 2 == 0),
        ({"odd": {"$ne": True}}, lambda n: n % 2 == 0),
        ({"odd": {"$exists": True}}, lambda n: n % 2),
        ({"by.name": {"$substring": "ile 3"}}, lambda n: n % 7 == 3),
        ({"by.name": {"$isubstring": "éMILE 3"}}, lambda n: n % 7 == 3),
        ({"tags": 4}, lambda n: n % 5 == 4),
        ({"tags": {"$all": [1, 4]}}, lambda n: n % 15 == 4),
        ({"'.\"": 8}, lambda n: n % 9 == 8),
        ({"$or": [{"n": 0}, {"$not": {"n": {"$lt": 398}}}]}, lambda n: n in (0, 398, 399)),
        (lambda metadata: metadata["n"] % 50 == 0, lambda n: n % 50 == 0),
    ],
)
def test_filters_give_the_best_of_the_rows_that_pass(described, filter, passes):
    assert sorted(int(r.id) for r in described.get(filter=filter)) == [
        n for n in range(400) if passes(n)
    ]
    ranking = described.search(vector_of("query"), 400).records
    best = [record for record in ranking if passes(int(record.id))][:3]
    assert described.search(vector_of("query"), 3, filter=filter).records == best


@pytest.mark.parametrize(
    "filter", [{"n": {"$regex": "1"}}, {"$nor": []}, {"by": {"name": "x"}}, {"n": {"$in": 3}}, "n"]
)
def test_a_filter_that_is_not_understood_deletes_nothing(described, filter):
    with pytest.raises((ValueError, TypeError), match=r"filter|list"):
        described.delete(filter=filter)
    assert len(described) == 400
