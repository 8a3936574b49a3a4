"""rotaq eval and rotaq demo"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from rotaq.cli import options as o
from rotaq.cli.files import first_rows
from rotaq.imports import load_class
from rotaq.report import print_tables

if TYPE_CHECKING:
    from rotaq.evaluation.dataset import Dataset


def evaluate(
    file: Annotated[Path, Argument(help="A file of vectors.")],
    bits: Annotated[str, Option(help="The widths to try.")] = "1,2,3,4,8",
    k: o.Neighbours = 10,
    rows: Annotated[int, Option(min=2, help="Read at most this many rows.")] = 100_000,
    queries: Annotated[
        Path | None, Option(help="A file of queries. Default: rows held out at random.")
    ] = None,
    quantizers: o.Quantizers = None,
    metric: o.Metric = "cosine",
    method: o.Method = "trellis",
    rotation: o.Rotation = "hadamard",
    seed: o.Seed = 0,
    center: o.Center = True,
    format: o.Format = None,
    column: o.Column = None,
    id_column: o.IdColumn = None,
    label_column: o.LabelColumn = None,
    header: o.Header = None,
    decimal: o.Decimal = None,
    encoding: o.Encoding = o.UTF8,
    as_json: o.Json = False,
) -> None:
    """Measure recall, size and speed of each width on your vectors."""
    from rotaq.evaluation.widths import compare_widths

    widths = o.numbers(bits, "--bits")
    others = {spec: load_class(spec) for spec in quantizers or []}
    keys = {"id_column": id_column, "label_column": label_column}
    reading = o.reading(format, column, header, decimal, encoding, **keys)
    data = load_dataset(file, queries, reading, rows, metric)
    codec = {"method": method, "rotation": rotation, "seed": seed, "center": center}
    print_tables([compare_widths(data, widths, k, codec, others)], as_json)


def demo(
    rows: Annotated[int, Option(min=10, max=10_000_000, help="Rows to generate.")] = 20_000,
    dim: Annotated[int, Option(min=1, max=4096, help="Their dimension.")] = 768,
    as_json: o.Json = False,
) -> None:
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
