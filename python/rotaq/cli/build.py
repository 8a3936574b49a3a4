"""rotaq build"""

import time
from pathlib import Path
from typing import Any

from click import FloatRange, command, option

import rotaq
from rotaq.cli import options as o
from rotaq.cli.files import add_file, check_output, first_rows
from rotaq.cli.info import describe
from rotaq.report import print_facts


@command()
@o.vector_files
@option("-o", "--output", type=o.PATH, help="Default: the first file's name, with .rq.")
@option("--bits", type=FloatRange(1, 8), default=4, help="Bits a coordinate, such as 2.5.")
@o.metric
@o.codec()
@o.reading(types=True)
@o.force
@o.json
def build(
    files: tuple[Path, ...],
    output: Path | None,
    bits: float,
    metric: str,
    codec: dict[str, Any],
    reading: dict[str, Any],
    force: bool,
    as_json: bool,
) -> None:
    """Compress files of vectors into a new index."""
    output = output or files[0].with_suffix(".rq")
    check_output(output, force, files)
    start = time.perf_counter()
    dim = first_rows(files[0], {**reading, "batch_size": 1}, 1).shape[1]
    index = rotaq.Index(dim, bits, metric, **codec)
    for file in files:
        add_file(index, file, reading)
    check_output(output, force, files)
    index.save(output)
    seconds = round(time.perf_counter() - start, 2)
    print_facts({**describe(index, output), "seconds": seconds}, as_json)
