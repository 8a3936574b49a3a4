"""rotaq reproduce"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rotaq.cli import options as o
from rotaq.cli.evaluate import load_dataset
from rotaq.cli.files import check_output
from rotaq.imports import load_class, require
from rotaq.report import print_tables, progress

# The papers' rotation is a dim x dim matrix, and Fast-TurboQuant pads to a power of two.
_DIMS = range(2, 8192 + 1)
_FEWEST_ROWS = 64


def reproduce(
    file: Annotated[Path | None, Argument(help="A file of vectors. Default: generated.")] = None,
    output: Annotated[
        Path | None, Option("-o", "--output", help="Draw the pictures into this folder.")
    ] = None,
    only: Annotated[str, Option(help="The experiments.")] = "distortion,bias,search,fast,rotor",
    rows: Annotated[int, Option(min=100, help="Rows to generate, or the most to read.")] = 5500,
    dim: Annotated[int, Option(min=_DIMS[0], max=_DIMS[-1], help="Of generated rows.")] = 1536,
    seeds: Annotated[int, Option(min=1, max=100, help="Rotations to average over.")] = 4,
    quantizers: o.Quantizers = None,
    format: o.Format = None,
    column: o.Column = None,
    id_column: o.IdColumn = None,
    label_column: o.LabelColumn = None,
    header: o.Header = None,
    decimal: o.Decimal = None,
    encoding: o.Encoding = o.UTF8,
    force: o.Force = False,
    as_json: o.Json = False,
) -> None:
    """Rerun the papers' experiments, with their figures beside ours."""
    from rotaq.evaluation.synthetic import generate
    from rotaq.reproduce import EXPERIMENTS
    from rotaq.reproduce.study import Study

    names = list(dict.fromkeys(name.strip() for name in only.split(",")))
    if not set(names) <= set(EXPERIMENTS):
        raise ValueError(f"--only takes some of {','.join(EXPERIMENTS)}, not {only!r}")
    others = {spec: load_class(spec) for spec in quantizers or []}
    if file:
        keys = {"id_column": id_column, "label_column": label_column}
        reading = o.reading(format, column, header, decimal, encoding, **keys)
        data = load_dataset(file, None, reading, rows, "cosine")
    else:
        held = min(500, rows // 10)
        data = generate("embedding-like", rows - held, dim, held)
    if data.dim not in _DIMS or data.rows.any(axis=1).sum() < _FEWEST_ROWS:
        raise ValueError(
            f"{data}: the experiments need {_FEWEST_ROWS} rows that are not zero, "
            f"and a dimension from {_DIMS[0]} to {_DIMS[-1]:,}"
        )
    if output:
        require("matplotlib", "plots")
        output.mkdir(parents=True, exist_ok=True)
        for picture in (picture for name in names for picture in EXPERIMENTS[name].PICTURES):
            check_output(output / f"{picture}.png", force)

    study, tables = Study(data, others, seeds, output), []
    with progress("Reproducing") as advance:
        for done, name in enumerate(names, 1):
            tables += EXPERIMENTS[name].run(study)
            advance(done / len(names))
    print_tables(tables, as_json)
    if not as_json:
        print(
            "The pictures are in the output folder." if output else "Pass -o FOLDER for pictures."
        )
