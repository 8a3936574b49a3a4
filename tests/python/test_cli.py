"""Every command, run as a user would, in an empty folder."""

import json
from pathlib import Path

import numpy as np
import pytest

import rotaq
from rotaq.cli import main
from rotaq.evaluation.synthetic import generate

ROWS = generate("embedding-like", 600, 48, queries=0).rows


class Signs:
    """A researcher's quantizer: one bit a coordinate, whatever the width."""

    def __init__(self, dim, bits):
        self.dim, self.code_size = dim, -(-dim // 8)

    def encode(self, rows):
        return np.packbits(rows > 0, axis=1)

    def decode(self, codes):
        return (2.0 * np.unpackbits(codes, axis=1, count=self.dim) - 1) / self.dim**0.5


class Boastful(Signs):
    def __init__(self, dim, bits):
        self.dim, self.code_size = dim, 1


def write_table(name, rows):
    lines = [f'doc-{row},{"ab"[row % 2]},"{ROWS[row].tolist()}"' for row in rows]
    Path(name).write_text("\n".join(["id,label,embedding", *lines]))


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command that must succeed, and returns its JSON; or that must fail, and its error."""
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", ROWS)
    np.save("queries.npy", ROWS[:3])
    write_table("docs.csv", range(40))

    def run(line, status=0, options=("--json",)):
        with pytest.raises(SystemExit) as done:
            main([*line.split(), *options])
        out, err = capsys.readouterr()
        assert done.value.code == status, err
        return err if status else json.loads(out) if options else out

    return run


def test_build_and_search_give_the_librarys_results(run):
    built = run("build rows.npy --bits 2.5 --metric l2 --method mse --rotation rotor --seed 3")
    index = rotaq.Index(48, 2.5, "l2", "mse", "rotor", 3)
    index.add(ROWS)
    scores, ids = index.search(ROWS[:3], 4)
    found = run("search rows.rq queries.npy -k 4")
    assert [each["ids"] for each in found] == ids.tolist()
    assert [each["scores"] for each in found] == scores.tolist()
    del built["seconds"]
    assert run("info rows.rq") == built
    assert (built["rows"], built["size_bytes"]) == (600, Path("rows.rq").stat().st_size)
    assert "squared distance" in run("search rows.rq queries.npy", options=())


def test_search_filters_and_reranks(run):
    run("build docs.csv")
    Path("allowed.txt").write_text("doc-3\r\n\r\ndoc-4\r\nabsent\r\n")
    assert run("search docs.rq --like doc-4 --allow allowed.txt")[0]["ids"] == ["doc-4", "doc-3"]
    odd = run("search docs.rq --like doc-4 --label b -k 100")[0]["ids"]
    assert sorted(odd) == sorted(f"doc-{row}" for row in range(1, 40, 2))
    assert run("search docs.rq --like doc-4 --label c")[0]["ids"] == []
    assert run("search docs.rq docs.csv -k 1")[7]["query"] == "doc-7"
    run("build rows.npy --bits 1")
    exact = run("search rows.rq queries.npy --rerank rows.npy")[0]
    np.testing.assert_allclose(exact["scores"], ROWS[exact["ids"]] @ ROWS[0], atol=1e-5)


def test_add_remove_and_merge(run):
    run("build docs.csv")
    write_table("more.csv", range(30, 50))
    write_table("other.csv", range(50, 60))
    assert run("add docs.rq more.csv --upsert") == {"added": 10, "replaced": 10, "rows": 50}
    assert run("remove docs.rq doc-0 doc-1 absent") == {"removed": 2, "not_found": 1, "rows": 48}
    assert run("remove docs.rq --label a")["removed"] == 24
    run("build other.csv")
    run("merge docs.rq other.rq -o all.rq")
    assert run("verify all.rq")["intact"]
    kept = [*range(3, 50, 2), *range(50, 60)]
    assert set(rotaq.Index.load("all.rq").ids()) == {f"doc-{row}" for row in kept}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("build rows.npy", "rows.rq exists; pass --force"),
        ("build rows.npy -o rows.npy --force", "also an input"),
        ("build rows.npy nan.npy --force", "nan.npy: row 2 has NaN"),
        ("build rows.npy -o nowhere/rows.rq", "no folder nowhere"),
        ("merge rows.rq docs.rq -o rows.rq", "rows.rq exists"),
        ("merge rows.rq docs.rq -o new.rq", "docs.rq: Index.merge"),
        ("add rows.rq queries.npy narrow.npy", "narrow.npy: its vectors have 5 values"),
        ("add docs.rq docs.csv", "'doc-0', which exists"),
        ("add rows.rq rows.npy --upsert", "--upsert needs ids"),
        ("remove rows.rq 1 two", "'two' is not one"),
        ("remove rows.rq", "say what to remove"),
        ("remove rows.rq --label a", "no labels"),
        ("search rows.rq narrow.npy", "have 5 values, not 48"),
        ("search rows.rq --like 600", "has no id 600"),
        ("search rows.rq queries.npy --rerank docs.csv", "docs.csv: --rerank takes a .npy"),
        ("info rows.npy", "rows.npy is not a rotaq index"),
        ("info absent.rq", "absent.rq: No such file"),
        ("verify flipped.rq", "flipped.rq is damaged"),
        ("eval queries.npy", "it takes 20 rows"),
        ("eval rows.npy --bits 4,x", "--bits takes numbers"),
        (f"eval rows.npy --quantizer {__name__}:Boastful", "code_size promises"),
        ("reproduce --only all", "--only takes"),
        ("reproduce rows.npy -o .", "bias.png exists"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(run, line, cause):
    run("build rows.npy")
    run("build docs.csv")
    np.save("narrow.npy", ROWS[:, :5])
    np.save("nan.npy", [ROWS[0], ROWS[1], ROWS[2] * np.nan])
    flipped = bytearray(Path("rows.rq").read_bytes())
    flipped[len(flipped) // 2] ^= 1
    Path("flipped.rq").write_bytes(flipped)
    Path("bias.png").write_text("mine")
    before = files()
    (error,) = run(line, status=1).splitlines()
    assert cause in error
    assert "ROTAQ_TRACEBACK" not in error
    assert files() == before


def test_eval_ranks_widths_and_judges_another_quantizer(run):
    rows = run(f"eval rows.npy --bits 1,4,8 --quantizer {__name__}:Signs")[0]["rows"]
    ours = [row["recall@10"] for row in rows[::2]]
    assert ours == sorted(ours)
    assert ours[-1] > 0.97
    assert {row["bytes_a_row"] for row in rows[1::2]} == {6}
    assert 0.2 < rows[1]["recall@10"] < ours[1]


def test_demo_needs_no_file(run):
    before = files()
    assert "recall@10" in run("demo --rows 500 --dim 32", options=())
    assert files() == before


def test_reproduce_meets_the_papers_figures_and_draws_them(run):
    line = f"reproduce --rows 280 --dim 384 -o pictures --quantizer {__name__}:Signs"
    squared, products, slopes, found, *_, rotors = (table["rows"] for table in run(line))
    for row in squared[:4]:
        assert row["d_mse"] == pytest.approx(row["exact"], rel=0.03)
    for row in products[4:8]:
        assert row["d_x_d_prod"] == pytest.approx(row["exact"], rel=0.03)
    for row in slopes[:16]:
        assert row["ratio"] == pytest.approx(row["theory"], abs=0.015)
    assert squared[-1]["method"] == found[-1]["index"] == f"{__name__}:Signs"
    one_hot = {row["rotation"]: row["d_mse"] for row in rotors if row["keys"] == "one-hot"}
    assert one_hot["rotor"] > 5 * one_hot["hadamard"]
    assert len(list(Path("pictures").glob("*.png"))) == 7
