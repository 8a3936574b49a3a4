"""rotaq build"""

import time
from pathlib import Path
from typing import Annotated

from typer import Option

import rotaq
from rotaq.cli import options as o
from rotaq.cli.files import add_file, check_output, first_rows
from rotaq.cli.info import describe
from rotaq.report import print_facts


def build(
    files: o.VectorFiles,
    output: Annotated[
        Path | None, Option("-o", "--output", help="Default: the first file's name, with .rq.")
    ] = None,
    bits: Annotated[float, Option(min=1, max=8, help="Bits a coordinate, such as 2.5.")] = 4,
    metric: o.Metric = "cosine",
    method: o.Method = "trellis",
    rotation: o.Rotation = "hadamard",
    seed: o.Seed = 0,
    center: o.Center = True,
    format: o.Format = None,
    column: o.Column = None,
    id_column: o.IdColumn = None,
    label_column: o.LabelColumn = None,
    id_type: o.KeyType = None,
    label_type: o.KeyType = None,
    header: o.Header = None,
    decimal: o.Decimal = None,
    encoding: o.Encoding = o.UTF8,
    force: o.Force = False,
    as_json: o.Json = False,
) -> None:
    """Compress files of vectors into a new index."""
    output = output or files[0].with_suffix(".rq")
    check_output(output, force, files)
    reading = o.reading(format, column, header, decimal, encoding)
    reading |= {"id_column": id_column, "id_type": id_type}
    reading |= {"label_column": label_column, "label_type": label_type}
    start = time.perf_counter()
    dim = first_rows(files[0], {**reading, "batch_size": 1}, 1).shape[1]
    index = rotaq.Index(dim, bits, metric, method, rotation, seed, center)
    for file in files:
        add_file(index, file, reading)
    check_output(output, force, files)
    index.save(output)
    seconds = round(time.perf_counter() - start, 2)
    print_facts({**describe(index, output), "seconds": seconds}, as_json)
