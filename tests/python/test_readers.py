"""The binary and columnar formats, each written by its own library."""

import sys
import tracemalloc

import numpy as np
import pytest

import rotaq

X = np.random.default_rng(0).standard_normal((10, 6)).astype(np.float32)
BYTES = (np.abs(X) * 30).astype(np.uint8)
IDS = list(range(100, 110))
NAMES = [f"doc {n}" for n in range(10)]


def read_all(path, **options):
    batches = list(rotaq.read(path, batch_size=4, **options))
    assert [len(batch.vectors) for batch in batches] == [4, 4, 2]
    assert [batch.progress for batch in batches] == [0.4, 0.8, 1.0]
    assert all(batch.vectors.flags.c_contiguous for batch in batches)

    def keys(name):
        if getattr(batches[0], name) is not None:
            return [key for batch in batches for key in getattr(batch, name)]

    return np.concatenate([batch.vectors for batch in batches]), keys("ids"), keys("labels")


def refusal(path, **options):
    with pytest.raises(ValueError, match=path.name) as caught:
        list(rotaq.read(path, **options))
    return str(caught.value)


def write_vecs(path, rows):
    path.write_bytes(b"".join(np.int32(len(row)).tobytes() + row.tobytes() for row in rows))


def write_bin(path, rows):
    path.write_bytes(np.array(rows.shape, "<u4").tobytes() + rows.tobytes())


def write_npy(path, rows):
    with path.open("wb") as file:
        np.save(file, rows)


def write_hdf5(path, rows, **others):
    with pytest.importorskip("h5py").File(path, "w") as file:
        for name, array in {"train": rows, **others}.items():
            file[name] = array


def write_safetensors(path, rows):
    pytest.importorskip("safetensors.numpy").save_file({"weight": rows}, path)


def write_faiss(path, rows):
    faiss = pytest.importorskip("faiss")
    index = faiss.IndexFlatIP(rows.shape[1])
    index.add(rows)
    faiss.write_index(index, str(path))


def write_table(path, rows, kind=None, **others):
    arrow = pytest.importorskip("pyarrow")
    table = arrow.table({"emb": arrow.array(list(rows), kind), **others})
    if path.suffix == ".parquet":
        pytest.importorskip("pyarrow.parquet").write_table(table, path)
    else:
        open_writer = arrow.ipc.new_file if path.suffix == ".feather" else arrow.ipc.new_stream
        with open_writer(path, table.schema) as writer:
            writer.write_table(table)


WRITERS = [
    ("a.npy", write_npy, X),
    ("A.NPY", write_npy, X.astype(np.float16)),
    ("a.npy", write_npy, np.asfortranarray(X.astype(">f8"))),
    ("a.npy", write_npy, BYTES.astype(np.int64)),
    ("a.npz", np.savez, X),
    ("a.npz", np.savez_compressed, np.asfortranarray(X)),
    ("a.fvecs", write_vecs, X),
    ("a.bvecs", write_vecs, BYTES),
    ("a.fbin", write_bin, X),
    ("a.u8bin", write_bin, BYTES),
    ("a.i8bin", write_bin, -BYTES.astype(np.int8)),
    ("a.hdf5", write_hdf5, X),
    ("a.safetensors", write_safetensors, X),
    ("a.faiss", write_faiss, X),
    ("a.parquet", write_table, X),
    ("a.feather", write_table, X),
    ("a.arrow", write_table, BYTES),
]


@pytest.mark.parametrize(("name", "write", "rows"), WRITERS)
def test_reads_what_was_written(tmp_path, name, write, rows):
    write(tmp_path / name, rows)
    vectors, ids, labels = read_all(tmp_path / name)
    np.testing.assert_array_equal(vectors, rows)
    assert (ids, labels) == (None, None)


@pytest.mark.parametrize(("name", "write", "rows"), WRITERS)
def test_refuses_a_truncated_or_foreign_file(tmp_path, name, write, rows):
    write(path := tmp_path / name, rows)
    for content in (path.read_bytes()[:-13], b"not what its name says", b""):
        path.write_bytes(content)
        assert refusal(path)


@pytest.mark.parametrize(("name", "write"), [(n, w) for n, w, rows in WRITERS if rows is X])
def test_names_the_row_of_a_nan_in_a_later_batch(tmp_path, name, write):
    rows = X.copy()
    rows[9, 2] = np.nan
    write(tmp_path / name, rows)
    assert "row 9 has NaN at coordinate 2" in refusal(tmp_path / name, batch_size=4)


def test_a_single_vector_is_one_row_and_a_cube_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", X[0])
    assert next(rotaq.read(tmp_path / "a.npy")).vectors.tolist() == [X[0].tolist()]
    np.save(tmp_path / "a.npy", X.reshape(2, 5, 6))
    assert "(2, 5, 6)" in refusal(tmp_path / "a.npy")


def test_npz_takes_ids_and_labels_from_arrays(tmp_path):
    np.savez(path := tmp_path / "a.npz", x=X, IDs=NAMES, tenant=IDS)
    assert read_all(path, label_column="tenant")[1:] == (NAMES, IDS)
    assert read_all(path, id_column="tenant", id_type="str")[1] == [str(n) for n in IDS]
    assert read_all(path, id_column="")[1] is None


def test_npz_refuses_to_guess_or_to_unpickle(tmp_path):
    np.savez(path := tmp_path / "a.npz", first=X, second=2 * X)
    assert "'first', 'second'; choose with --column" in refusal(path)
    np.testing.assert_array_equal(read_all(path, column="second")[0], 2 * X)
    np.savez(path, x=X, ids=np.array(NAMES, object))
    assert "pickled" in refusal(path)
    np.savez(path, x=X, ids=IDS[:9])
    assert "there are 10 vectors" in refusal(path)


def test_a_compressed_npz_is_never_inflated_whole(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", np.zeros((20_000, 256), np.float32))
    tracemalloc.start()
    rows = sum(len(batch.vectors) for batch in rotaq.read(tmp_path / "a.npz", batch_size=100))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == 20_000
    assert peak < 2_000_000


def test_ann_benchmarks_files_give_train_or_test(tmp_path):
    write_hdf5(
        path := tmp_path / "a.hdf5", X, test=-X, distances=X + 1, id=[n.encode() for n in NAMES]
    )
    vectors, ids, _ = read_all(path)
    assert (vectors.tolist(), ids) == (X.tolist(), NAMES)
    np.testing.assert_array_equal(read_all(path, queries=True)[0], -X)


def test_bfloat16_tensors_become_float32(tmp_path):
    rows = X.astype(pytest.importorskip("ml_dtypes").bfloat16)
    write_safetensors(tmp_path / "a.safetensors", rows)
    assert read_all(tmp_path / "a.safetensors")[0].tolist() == rows.astype(np.float32).tolist()


def test_faiss_keeps_its_ids_and_must_be_flat(tmp_path):
    faiss = pytest.importorskip("faiss")
    index = faiss.index_factory(6, "IDMap,Flat")
    index.add_with_ids(X, np.array(IDS))
    faiss.write_index(index, str(path := tmp_path / "a.index"))
    assert read_all(path)[1] == IDS
    faiss.write_index(faiss.index_factory(6, "SQ8"), str(path))
    assert "only flat" in refusal(path)


@pytest.mark.parametrize("name", ["a.parquet", "a.feather", "a.arrow"])
def test_list_columns_with_ids_and_labels(tmp_path, name):
    arrow = pytest.importorskip("pyarrow")
    labels = arrow.array(["a", "b"] * 5).dictionary_encode()
    digits = [str(n) for n in IDS]
    for kind in (arrow.list_(arrow.float32(), 6), arrow.large_list(arrow.float32())):
        write_table(tmp_path / name, X, kind, id=digits, label=labels, tokens=[[1, 2]] * 10)
        vectors, *keys = read_all(tmp_path / name)
        assert (vectors.tolist(), keys) == (X.tolist(), [digits, ["a", "b"] * 5])


@pytest.mark.parametrize(
    ("rows", "ids", "cause"),
    [
        ([[1.0, 2.0], None], [1, 2], "row 1 has no vector"),
        ([[1.0, 2.0], [1.0]], [1, 2], "row 1 has 1 values, but row 0 has 2"),
        ([[1.0, 2.0], [1.0, None]], [1, 2], "row 1 has NaN"),
        ([[1.0, 2.0], [1.0, 3.0]], [1, None], "row 1 has no id"),
        ([[1.0, 2.0], [1.0, 3.0]], [1.0, 2.5], "row 1 has the id 2.5"),
    ],
)
def test_a_bad_row_of_a_list_column_is_named(tmp_path, rows, ids, cause):
    write_table(tmp_path / "a.parquet", rows, id=ids)
    assert cause in refusal(tmp_path / "a.parquet")


def test_absurd_headers_are_refused_without_allocating(tmp_path):
    (tmp_path / "a.fbin").write_bytes(np.array([2**32 - 1, 1000, 0], "<u4").tobytes())
    assert "header promises" in refusal(tmp_path / "a.fbin")
    (tmp_path / "a.fvecs").write_bytes(np.array([2**31, 0], "<u4").tobytes())
    assert "the limit is 1 to 65,536" in refusal(tmp_path / "a.fvecs")
    write_vecs(tmp_path / "a.fvecs", [X[0, :2], X[1, :5]])
    assert "row 1 claims 5 values" in refusal(tmp_path / "a.fvecs")


def test_format_overrides_the_extension(tmp_path):
    write_npy(tmp_path / "a.dat", X)
    assert "--format" in refusal(tmp_path / "a.dat")
    np.testing.assert_array_equal(read_all(tmp_path / "a.dat", format="npy")[0], X)


def test_a_missing_library_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    (tmp_path / "a.h5").write_bytes(b"x")
    with pytest.raises(ImportError, match=r"rotaq\[hdf5\]"):
        list(rotaq.read(tmp_path / "a.h5"))
