"""rotaq reproduce"""

from pathlib import Path
from typing import Any

from click import IntRange, argument, command, option

from rotaq.cli import options as o
from rotaq.cli.evaluate import load_dataset
from rotaq.cli.files import check_output
from rotaq.imports import load_class, require
from rotaq.report import print_tables, progress

# The papers' rotation is a dim x dim matrix, and Fast-TurboQuant pads to a power of two.
_DIMS = range(2, 8192 + 1)
_FEWEST_ROWS = 64


@command()
@argument("file", type=o.PATH, required=False)
@option("-o", "--output", type=o.PATH, help="Draw the pictures into this folder.")
@option("--only", default="distortion,bias,search,fast,rotor", help="The experiments.")
@option("--rows", type=IntRange(100), default=5500, help="Rows to generate, or the most to read.")
@option("--dim", type=IntRange(_DIMS[0], _DIMS[-1]), default=1536, help="Of generated rows.")
@option("--seeds", type=IntRange(1, 100), default=4, help="Rotations to average over.")
@o.quantizers
@o.reading()
@o.force
@o.json
def reproduce(
    file: Path | None,
    output: Path | None,
    only: str,
    rows: int,
    dim: int,
    seeds: int,
    quantizers: tuple[str, ...],
    reading: dict[str, Any],
    force: bool,
    as_json: bool,
) -> None:
    """Rerun the papers' experiments, with their figures beside ours.

    FILE holds the vectors. Without it, they are generated.
    """
    from rotaq.evaluation.synthetic import generate
    from rotaq.reproduce import EXPERIMENTS
    from rotaq.reproduce.study import Study

    names = list(dict.fromkeys(name.strip() for name in only.split(",")))
    if not set(names) <= set(EXPERIMENTS):
        raise ValueError(f"--only takes some of {','.join(EXPERIMENTS)}, not {only!r}")
    others = {spec: load_class(spec) for spec in quantizers}
    if file:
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
