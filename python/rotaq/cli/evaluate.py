"""rotaq eval and rotaq demo"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from click import IntRange, argument, command, option

from rotaq.cli import options as o
from rotaq.cli.files import first_rows
from rotaq.imports import load_class
from rotaq.report import print_tables

if TYPE_CHECKING:
    from rotaq.evaluation.dataset import Dataset


@command("eval")
@argument("file", type=o.PATH)
@option("--bits", default="1,2,3,4,8", help="The widths to try.")
@o.neighbours
@option("--rows", type=IntRange(2), default=100_000, help="Read at most this many rows.")
@option("--queries", type=o.PATH, help="A file of queries. Default: rows held out at random.")
@o.quantizers
@o.metric
@o.codec()
@o.reading()
@o.json
def evaluate(
    file: Path,
    bits: str,
    k: int,
    rows: int,
    queries: Path | None,
    quantizers: tuple[str, ...],
    metric: str,
    codec: dict[str, Any],
    reading: dict[str, Any],
    as_json: bool,
) -> None:
    """Measure recall, size and speed of each width on your vectors."""
    from rotaq.evaluation.widths import compare_widths

    widths = o.numbers(bits, "--bits")
    others = {spec: load_class(spec) for spec in quantizers}
    data = load_dataset(file, queries, reading, rows, metric)
    print_tables([compare_widths(data, widths, k, codec, others)], as_json)


@command()
@option("--rows", type=IntRange(10, 10_000_000), default=20_000, help="Rows to generate.")
@option("--dim", type=IntRange(1, 4096), default=768, help="Their dimension.")
@o.json
def demo(rows: int, dim: int, as_json: bool) -> None:
    """Compress and search generated embeddings. Needs no file."""
    from rotaq.evaluation.synthetic import generate
    from rotaq.evaluation.widths import compare_widths

    data = generate("embedding-like", rows, dim, queries=200)
    print_tables([compare_widths(data, [1, 2, 4, 8], 10, {}, {})], as_json)
    if not as_json:
        print("Try your own vectors:  rotaq eval FILE,  then  rotaq build FILE --bits 4")


def load_dataset(
    file: Path, queries: Path | None, reading: dict[str, Any], rows: int, metric: str
) -> "Dataset":
    """The first rows of `file`. Without `queries`, a tenth of them, up to 500, is held out."""
    import numpy as np

    from rotaq.evaluation.dataset import Dataset

    vectors = first_rows(file, reading, rows)
    if queries:
        asked = first_rows(queries, {**reading, "queries": True}, 1000)
        if asked.shape[1] != vectors.shape[1]:
            raise ValueError(f"{queries} has {asked.shape[1]} values a row, not {vectors.shape[1]}")
        return Dataset.of(file.name, vectors, asked, metric)
    if len(vectors) < 20:
        raise ValueError(f"{file}: it takes 20 rows to hold queries out, not {len(vectors)}")
    held = np.random.default_rng(0).permutation(len(vectors))[: min(500, len(vectors) // 10)]
    return Dataset.of(file.name, np.delete(vectors, held, axis=0), vectors[held], metric)
