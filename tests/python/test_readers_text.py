"""Text files as people save them: each gives the clean result or names its cause."""

import gzip

import numpy as np
import pytest

import rotaq

ROWS = [[0.5, -1.25, 3.0], [0.25, 2.0, -0.75], [1.5, 0.125, 4.5]]
PLAIN = "0.5,-1.25,3\n0.25,2,-0.75\n1.5,0.125,4.5\n"
NAMED = "id,d0,d1,d2\na,0.5,-1.25,3\nb,0.25,2,-0.75\nc,1.5,0.125,4.5\n"
WORDS = "a 0.5 -1.25 3\nb 0.25 2 -0.75\nc 1.5 0.125 4.5\n"
LISTS = "id,text,embedding\n" + "".join(
    f'{id_},"one, two\nthree","{row}"\n' for id_, row in zip("abc", ROWS, strict=True)
)
JSON = "".join(f'{{"id": "{id_}", "v": {row}}}\n' for id_, row in zip("abc", ROWS, strict=True))


@pytest.fixture
def read(tmp_path):
    def read(content, name="a.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        batches = list(rotaq.read(tmp_path / name, **{"batch_size": 2, **options}))
        ids = [id_ for batch in batches if batch.ids is not None for id_ in batch.ids]
        return np.concatenate([batch.vectors for batch in batches]).tolist(), ids

    return read


def prefixed(text, *starts):
    return "".join(a + b for a, b in zip(starts, text.splitlines(keepends=True), strict=True))


SAVED_AS = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "spaces": lambda text: text.replace(",", "  "),
    "padded": lambda text: text.replace(",", " , "),
    "quoted": lambda text: '"' + text.replace(",", '","').replace("\n", '"\n"')[:-1],
    "capitals": lambda text: text.replace("id", "ID").replace("d1", "D1"),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n,,,\n"),
    "trailing separators": lambda text: text.replace("\n", ",,\n"),
    "title": lambda text: "Embeddings, second run\nExported 2024-05-01,,,\n\n" + text,
    "comments": lambda text: "# made by a script\n" + text + "# the end\n",
    "minus signs": lambda text: text.replace("-", "\N{MINUS SIGN}"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(read, form):
    assert read(SAVED_AS[form](PLAIN)) == (ROWS, [])
    assert read(SAVED_AS[form](NAMED)) == (ROWS, ["a", "b", "c"])


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ("x,y,z\n" + PLAIN, []),
        ("# x,y,z\n" + PLAIN, []),
        ("0,1,2\n" + PLAIN, []),
        (",0,1,2\n" + prefixed(PLAIN, "0,", "1,", "2,"), []),
        (",0,1,2\n" + prefixed(PLAIN, "p,", "q,", "r,"), ["p", "q", "r"]),
        ("id,0,1,2\n" + prefixed(PLAIN, "7,", "8,", "9,"), [7, 8, 9]),
        ("id,x,y,z\n" + prefixed(PLAIN, "007,", "8,", "9,"), ["007", "8", "9"]),
        ("year,score,e1,e2,e3\n" + prefixed(PLAIN, *["1999,0.5,"] * 3), []),
        ("d2,d0,d1\n3,0.5,-1.25\n-0.75,0.25,2\n4.5,1.5,0.125\n", []),
        (NAMED.replace("c,", "id,d0,d1,d2\nc,"), ["a", "b", "c"]),
        (NAMED.replace("a,", "text,-,-,-\na,"), ["a", "b", "c"]),
        ("key,vector,vector,vector\n" + NAMED, ["a", "b", "c"]),
        (LISTS, ["a", "b", "c"]),
        (LISTS.replace(", ", " "), ["a", "b", "c"]),
        (LISTS.replace("[", "{").replace("]", "}"), ["a", "b", "c"]),
        ("".join(f"{n}\t{row}\n" for n, row in zip("abc", ROWS, strict=True)), ["a", "b", "c"]),
        ("".join(f"{row}\n" for row in ROWS), []),
        (WORDS, ["a", "b", "c"]),
        ("3 3\n" + WORDS.replace("\n", " \n"), ["a", "b", "c"]),
        (WORDS.replace("a ", '" ').replace("b ", ", ").replace("c ", "# "), ['"', ",", "#"]),
        (WORDS.replace("a ", "1990 "), ["1990", "b", "c"]),
        (WORDS.replace("b ", ". . . "), ["a", ". . .", "c"]),
        ("3 3\n" + prefixed(PLAIN.replace(",", " "), "1 ", "2 ", "3 "), ["1", "2", "3"]),
    ],
)
def test_layouts(read, content, ids):
    assert read(content) == (ROWS, ids)


@pytest.mark.parametrize(
    ("content", "cause", "options", "ids"),
    [
        (prefixed(PLAIN, "7,", "8,", "9,"), "--id-column 1", {"id_column": "1"}, [7, 8, 9]),
        ("n,x,y,z\n" + prefixed(PLAIN, "7,", "8,", "9,"), "column 'n'", {"column": "x:z"}, []),
        (
            NAMED.replace("a,", "1,").replace("b,", "2,"),
            "line 4.*--id-type str",
            {"id_type": "str"},
            ["1", "2", "c"],
        ),
        (
            NAMED.replace("b,", "é,").encode("cp1252"),
            "--encoding",
            {"encoding": "cp1252"},
            ["a", "é", "c"],
        ),
        (PLAIN.encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}, []),
    ],
)
def test_an_ambiguous_table_asks_for_an_option(read, content, cause, options, ids):
    with pytest.raises(ValueError, match=cause):
        read(content)
    assert read(content, **options) == (ROWS, ids)


def test_a_comma_before_three_digits_or_a_first_row_that_counts_is_not_guessed(read):
    with pytest.raises(ValueError, match=r"line 1 has '1,250'.*--decimal"):
        read("1,250;2\n3;4,500\n")
    assert read("1,250;2\n3;4,500\n", decimal=",")[0] == [[1.25, 2], [3, 4.5]]
    with pytest.raises(ValueError, match="--header or --no-header"):
        read("0,1,2\n5,3,1\n")
    assert read("0,1,2\n5,3,1\n", header=True)[0] == [[5, 3, 1]]
    assert read("0,1,2\n5,3,1\n", header=False)[0] == [[0, 1, 2], [5, 3, 1]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (PLAIN.replace("0.5,", "NA,"), "line 1 has 'NA', not a number"),
        (PLAIN.replace(",2,", ",,"), "line 2 has nothing in column '2'"),
        (PLAIN.replace(",3\n", "\n"), "line 1 has 2 cells"),
        ("(0.5),1.5,2.5\n(0.25),2.5,1.5\n", "line 1 has '.0.5.'"),
        (PLAIN + "1,2,3,4\n", "line 4 has 4 cells"),
        (PLAIN.replace(",2,", ",nan,"), "line 2 has NaN"),
        (PLAIN.replace(",2,", ",1e99,"), "line 2 has infinity"),
        (PLAIN.replace(",2,", ",1_0,"), "line 2 has '1_0'"),
        (NAMED.replace("b,", ","), "line 3 has no id"),
        (NAMED.replace("b,", '"b,'), "line 3 has a misplaced quotation mark"),
        (NAMED.replace("d2", "d5"), "skip or repeat"),
        (LISTS.replace("2.0,", "...,"), "line 4 has '...'"),
        (LISTS.replace("2.0,", ""), "line 4 has 2 values"),
        ("4 3\n" + WORDS, "promises 4 words"),
        (WORDS.replace("b ", "b 7 "), "line 2 has 5 cells"),
        ("only,a,header\n", "no vectors"),
        (PLAIN * 100 + "1,2,oops\n", "line 301 has 'oops'"),
    ],
)
def test_a_bad_table_names_the_line_and_the_cause(read, content, cause):
    with pytest.raises(ValueError, match=f"a.csv: .*{cause}"):
        read(content)


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        (JSON, ["a", "b", "c"]),
        ("\ufeff\r\n" + JSON.replace("\n", "\r\n\r\n").replace('"id"', '"ID"'), ["a", "b", "c"]),
        (JSON.replace("}", ', "tokens": [1, 2], "tags": ["x"]}'), ["a", "b", "c"]),
        (JSON.replace('"a"', "1").replace('"b"', "2").replace('"c"', "3"), [1, 2, 3]),
        ("".join(f"{row}\n" for row in ROWS), []),
        (JSON.replace("[", '"[').replace("]", ']"'), ["a", "b", "c"]),
        ("\ufeff[\n" + ",\n".join(JSON.splitlines()) + "\n]", ["a", "b", "c"]),
        (str(ROWS), []),
    ],
)
def test_json_lines(read, content, ids):
    assert read(content, "a.jsonl") == (ROWS, ids)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (JSON[:-5], "line 3 is not one whole JSON value"),
        (JSON.replace("2.0", "null"), "line 2 has no list of numbers"),
        (JSON.replace("2.0", "true"), "line 2 has no list of numbers"),
        (JSON.replace("2.0", "NaN"), "line 2 has NaN"),
        (JSON.replace("2.0,", ""), "line 2 has 2 values"),
        (JSON.replace('"id": "b",', ""), "line 2 has no id"),
        (JSON.replace('"id": "a",', ""), "line 1 has no id"),
        (JSON.replace("0.5", "null"), "line 1 has no list of numbers in 'v', but .null"),
        (str(ROWS).replace("2.0,", ""), "row 1 has 2 values"),
        (str(ROWS)[:-1], "not one whole JSON array"),
    ],
)
def test_bad_json_lines_name_the_line_and_the_cause(read, content, cause):
    with pytest.raises(ValueError, match=f"a.jsonl: .*{cause}"):
        read(content, "a.jsonl")


def test_compressed_text(read):
    assert read(gzip.compress(WORDS.encode()), "glove.6B.txt.gz") == (ROWS, ["a", "b", "c"])
    with pytest.raises(ValueError, match=r"a\.jsonl\.gz"):
        read(gzip.compress(JSON.encode())[:-9], "a.jsonl.gz")


def test_the_widest_rows_are_read_and_wider_ones_refused(read):
    row = ",".join(["0.5"] * 65_536)
    assert read(f"{row}\n") == ([[0.5] * 65_536], [])
    with pytest.raises(ValueError, match="the limit is 1 to 65,536"):
        read(f"{row},0.5\n")
