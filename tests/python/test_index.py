import os
import pickle
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import rotaq


def gaussian(count, dim, seed=0):
    return np.random.default_rng(seed).standard_normal((count, dim), np.float32)


def built(x, **options):
    index = rotaq.Index(x.shape[1], **options)
    index.add(x)
    return index


def assert_same(first, second):
    np.testing.assert_array_equal(first[0], second[0])
    np.testing.assert_array_equal(first[1], second[1])


def run(program):
    return subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=120
    )


@pytest.mark.parametrize("queries", [0, 1, 9, 10, 11, 33])
@pytest.mark.parametrize("k", [1, 10, 10_000])
def test_results_have_the_shape_asked_for(queries, k):
    x = gaussian(300, 40)
    scores, ids = built(x).search(x[:queries], k)
    assert scores.shape == ids.shape == (queries, k)
    assert (scores.dtype, ids.dtype) == (np.float32, np.int64)
    assert list(ids[:, 0]) == list(range(queries))
    assert (ids[:, 300:] == -1).all()
    assert (scores[:, 300:] == -np.inf).all()


def test_one_query_gives_one_axis_and_distances_pad_with_infinity():
    x = gaussian(3, 16)
    scores, ids = built(x, metric="l2").search(x[1], 5)
    assert ids[0] == 1
    assert list(ids[3:]) == [-1, -1]
    assert list(scores) == sorted(scores)
    assert scores[-1] == np.inf
    assert list(rotaq.Index(16).search(x[0], 2)[1]) == [-1, -1]


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "uint8", "int32", ">f4"])
def test_every_number_type_gives_the_same_index(dtype):
    x = np.random.default_rng(0).integers(0, 100, (200, 48))
    expected = built(x.astype(np.float32)).to_bytes()
    assert built(x.astype(dtype)).to_bytes() == expected
    assert built(np.asfortranarray(x.astype(dtype))).to_bytes() == expected


@pytest.mark.parametrize(
    "ids",
    [
        [5, 7, 9],
        (5, 7, 9),
        range(5, 10, 2),
        np.array([5, 7, 9], np.uint8),
        np.array([5, 7, 9], object),
        np.arange(5, 10)[::2],
        [np.int32(5), 7, 9],
    ],
)
def test_integer_ids_come_in_any_container(ids):
    x = gaussian(3, 16)
    index = rotaq.Index(16)
    index.add(x, ids)
    assert list(index.search(x, 1)[1][:, 0]) == [5, 7, 9]
    assert index.id_type == "int"
    assert np.int64(7) in index
    assert all(absent not in index for absent in (6, "7", None, 7.5, 2**70))


def test_string_ids_and_labels_come_back_unchanged():
    names = ["", "naïve 猫", "a\0b", "\udcff.txt"]
    x = gaussian(4, 16)
    index = rotaq.Index(16)
    index.add(x[:3], np.array(names[:3], object), labels=["p", "q", "p"])
    index.add(x[3], names[3])
    index = pickle.loads(pickle.dumps(index))
    assert list(index.search(x, 1)[1][:, 0]) == names
    assert list(index.search(x[0], 3, label="p")[1]) == ["", "a\0b", None]
    assert index.labels(names) == ["p", "q", "p", None]
    assert index.reconstruct(names[1]).shape == (16,)
    assert index.remove(label="p") == 2
    assert sorted(index.ids()) == [names[1], names[3]]


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda i, x: i.add(x[:, :5]), ValueError, "must have 16 values, got 5"),
        (
            lambda i, x: i.add(np.where(np.arange(4)[:, None] == 2, np.nan, x)),
            ValueError,
            "row 2 has NaN",
        ),
        (lambda i, x: i.upsert(x * np.inf, [0, 1, 2, 3]), ValueError, "row 0 has infinity"),
        (lambda i, x: i.add(x, [7, 8]), ValueError, "4 rows and 2 ids"),
        (lambda i, x: i.add(x, [7, 8, 9, 1]), ValueError, "id 1, which exists"),
        (lambda i, x: i.add(x, [7, 8, 9, 7]), ValueError, "same id"),
        (lambda i, x: i.add(x, [7, 8, 9, -1]), ValueError, "id -1"),
        (lambda i, x: i.add(x, list("abcd")), ValueError, "ids are integers, got strings"),
        (lambda i, x: i.add(x, [7, 8, 9, "a"]), TypeError, "all integers or all strings"),
        (lambda i, x: i.add(x, np.arange(7.0, 11)), TypeError, "got float"),
        (lambda i, x: i.add(x, [7, 8, 9, 2**63]), ValueError, "64-bit"),
        (lambda i, x: i.add(x, np.array([7, 8, 9, 2**63], np.uint64)), ValueError, "64-bit"),
        (lambda i, x: i.add(x, labels="x" * 5000), ValueError, "above the limit"),
        (lambda i, x: i.remove(np.array([True, False])), TypeError, "got bool"),
        (lambda i, x: i.remove(b"\0\1"), TypeError, "got bytes"),
        (lambda i, x: i.remove(), ValueError, "either ids or a label"),
        (lambda i, x: i.merge(rotaq.Index(16, seed=1)), ValueError, "same dim"),
        (lambda i, x: i.search(x, 0), ValueError, "k must be at least 1"),
        (lambda i, x: i.search(x, 2**40), ValueError, "at most"),
        (lambda i, x: i.search(x, effort=0), ValueError, "effort"),
        (lambda i, x: i.search(x * np.nan), ValueError, "query 0 has NaN"),
        (lambda i, x: i.search(x, rerank=x[:2]), ValueError, "none for the id"),
        (lambda i, x: i.search(x, rerank=lambda ids: x), ValueError, "returned 4 vectors"),
        (lambda i, x: i.search(x, rerank=lambda ids: 1 / 0), ZeroDivisionError, "zero"),
        (lambda i, x: i.reconstruct([99]), ValueError, "no row has the id 99"),
    ],
)
def test_bad_input_names_its_cause_and_changes_nothing(change, error, words):
    x = gaussian(4, 16)
    index = built(x)
    before = index.to_bytes()
    with pytest.raises(error, match=words):
        change(index, x)
    assert index.to_bytes() == before


@pytest.mark.parametrize("metric", ["cosine", "ip", "l2"])
def test_reranking_gives_the_exact_neighbours_and_scores(metric, tmp_path):
    x, queries = gaussian(2000, 64), gaussian(20, 64, 1)
    exact = queries @ x.T
    if metric == "cosine":
        exact /= np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(x, axis=1))
    if metric == "l2":
        exact = ((queries[:, None] - x) ** 2).sum(2)
    best = np.argsort(exact if metric == "l2" else -exact)[:, :10]
    np.save(tmp_path / "x.npy", x)
    index = built(x, metric=metric)
    for full in (x, np.load(tmp_path / "x.npy", mmap_mode="r"), lambda ids: x[ids]):
        scores, ids = index.search(queries, rerank=full)
        np.testing.assert_array_equal(ids, best)
        np.testing.assert_allclose(scores, np.take_along_axis(exact, best, 1), rtol=1e-4)


def test_range_search_gives_a_pair_for_each_query():
    x = gaussian(500, 32)
    index = built(x)
    scores, ids = index.search(x[:3], 500)
    for q, found in enumerate(index.range_search(x[:3], 0.3)):
        assert_same(found, (scores[q][scores[q] >= 0.3], ids[q][scores[q] >= 0.3]))
    assert list(index.range_search(x[7], 0.9)[1]) == [7]


def test_codes_from_a_quantizer_are_searched():
    x = gaussian(100, 64)
    quantizer = rotaq.Quantizer(64)
    index = rotaq.Index(64, metric="ip")
    index.add_codes(quantizer, quantizer.encode(x))
    scores, ids = index.search(x[0], 100)
    expected = quantizer.inner_products(x[0], quantizer.encode(x))
    np.testing.assert_allclose(scores, expected[ids], rtol=1e-5, atol=1e-5)


def test_file_errors_are_pythons_own(tmp_path):
    path = tmp_path / "notes.rq"
    with pytest.raises(FileNotFoundError):
        rotaq.Index.load(path)
    built(gaussian(10, 16)).save(path)
    first, second = rotaq.Index.load(path), rotaq.Index.load(str(path), mmap=True)
    first.remove(3)
    first.save(path)
    with pytest.raises(FileExistsError, match="has changed since"):
        second.save(path)
    second.save(path, overwrite=True)
    assert 3 in rotaq.Index.load(path)
    path.write_text("not an index")
    with pytest.raises(rotaq.FormatError, match=r"notes\.rq is not a rotaq index"):
        rotaq.Index.load(path)


def test_a_forked_child_searches_and_adds_while_its_parent_writes():
    x = gaussian(20_000, 64)
    index = built(x)
    stop = threading.Event()

    def write():
        while not stop.is_set():
            index.upsert(x[:2000], range(2000))

    writer = threading.Thread(target=write)
    writer.start()
    try:
        for _ in range(10):
            if (child := os.fork()) == 0:
                right = False
                try:
                    signal.alarm(30)
                    index.remove(range(5000, 8000))
                    index.add(x[:500] + 5)
                    right = (
                        len(index.ids()) == 17_500
                        and (index.search(x[:40], 1)[1][:, 0] == range(40)).all()
                    )
                finally:
                    os._exit(0 if right else 1)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        stop.set()
        writer.join()


@pytest.mark.parametrize("steps", ["import torch; use()", "use(); import torch"])
def test_torch_may_come_before_or_after(steps):
    pytest.importorskip("torch")
    done = run(f"""
import numpy as np, rotaq
def use():
    x = np.random.default_rng(0).standard_normal((5000, 64))
    index = rotaq.Index(64)
    index.add(x)
    print(index.search(x[:50], 1)[1].sum())
{steps}
torch.ones(300, 300) @ torch.ones(300, 300)
use()
""")
    assert done.stdout.split() == ["1225", "1225"], done.stderr


def test_ctrl_c_stops_a_long_add_and_nothing_is_added():
    done = run("""
import signal, numpy as np, rotaq
index = rotaq.Index(4096, bits=1)
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.2)
try:
    index.add(np.broadcast_to(np.ones(4096, np.float32), (3_000_000, 4096)))
except KeyboardInterrupt:
    print("stopped with", len(index))
""")
    assert done.stdout == "stopped with 0\n", done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_bulk_add_leaves_only_the_codes_resident():
    done = run("""
import numpy as np, rotaq
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096
x = np.random.default_rng(0).integers(-99, 99, (150_000, 768), np.int8)
rotaq.Index(768).add(x[:5000])
before = resident()
index = rotaq.Index(768)
index.add(x)
print(resident() - before, index.nbytes)
""")
    grown, held = map(int, done.stdout.split())
    assert held < 150_000 * (384 * 1.02 + 12 + 4)
    assert grown < 1.1 * held


class AgainstADict(RuleBasedStateMachine):
    """Each id's vector is named by a seed, so a dict says what the index must hold."""

    ids = st.lists(st.text("abc", max_size=3), unique=True, min_size=1, max_size=12)

    def __init__(self):
        super().__init__()
        self.index = rotaq.Index(32, bits=6)
        self.model = {}
        self.seed = 0

    @rule(ids=ids, label=st.integers(0, 2), replace=st.booleans())
    def put(self, ids, label, replace):
        self.seed += 1
        x = gaussian(len(ids), 32, self.seed)
        if not replace and self.model.keys() & ids:
            with pytest.raises(ValueError, match="exists"):
                self.index.add(x, ids, label)
            return
        (self.index.upsert if replace else self.index.add)(x, ids, label)
        self.model |= {id: (row, label) for id, row in zip(ids, x, strict=True)}

    @rule(ids=ids)
    def remove(self, ids):
        assert self.index.remove(ids) == sum(self.model.pop(id, None) is not None for id in ids)

    @rule()
    def copy(self):
        self.index = rotaq.Index.from_bytes(self.index.to_bytes())

    @invariant()
    def agrees(self):
        assert sorted(self.index.ids()) == sorted(self.model)
        for id, (row, label) in self.model.items():
            assert self.index.search(row, 1, label=label)[1][0] == id


TestAgainstADict = AgainstADict.TestCase
TestAgainstADict.settings = settings(
    max_examples=30, deadline=None, derandomize=True, database=None
)
