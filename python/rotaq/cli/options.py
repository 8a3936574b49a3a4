"""Options that several commands share, and what they turn into."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

Json = Annotated[bool, Option("--json", help="Print JSON instead of text.")]
Force = Annotated[bool, Option("--force", help="Replace the output if it exists.")]
IndexFile = Annotated[Path, Argument(metavar="INDEX", help="An index file.")]
VectorFiles = Annotated[list[Path], Argument(metavar="FILE...", help="Files of vectors.")]
Neighbours = Annotated[int, Option("-k", "--k", min=1, help="Neighbours for each query.")]
Quantizers = Annotated[
    list[str] | None,
    Option("--quantizer", metavar="MODULE:CLASS", help="Also judge this quantizer. Repeatable."),
]

Metric = Annotated[Literal["cosine", "ip", "l2"], Option(help="How vectors are compared.")]
Method = Annotated[Literal["trellis", "unbiased", "mse", "prod"], Option(help="The quantizer.")]
Rotation = Annotated[
    Literal["hadamard", "dense", "padded_hadamard", "rotor"], Option(help="The random rotation.")
]
Seed = Annotated[int, Option(min=0, max=2**64 - 1, help="Decides the rotation.")]
Center = Annotated[bool, Option(help="Take the rows' shared direction out.")]

Format = Annotated[str | None, Option(help="The input's format, if its extension does not say.")]
Column = Annotated[str | None, Option(help="The column or array of vectors, or FIRST:LAST.")]
IdColumn = Annotated[str | None, Option(help="The column of ids. Default: 'id'; '' for none.")]
LabelColumn = Annotated[
    str | None, Option(help="The column of labels. Default: 'label'; '' for none.")
]
KeyType = Annotated[Literal["int", "str"] | None, Option(help="Default: as in the first rows.")]
Header = Annotated[
    bool | None, Option("--header/--no-header", help="Whether a text table has a header.")
]
Decimal = Annotated[Literal[".", ","] | None, Option(help="The decimal mark of a text table.")]
Encoding = Annotated[str, Option(help="The encoding of a text file.")]
UTF8 = "utf-8-sig"


def reading(
    format: str | None,
    column: str | None,
    header: bool | None,
    decimal: str | None,
    encoding: str,
    **others: Any,
) -> dict[str, Any]:
    """Keyword arguments for `rotaq.read`."""
    text = {"header": header, "decimal": decimal, "encoding": encoding}
    return {"format": format, "column": column, **text, **others}


def numbers(text: str, option: str) -> list[float]:
    """Parses a list such as "2,2.5,4"."""
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise ValueError(f"{option} takes numbers with commas between, not {text!r}") from None
