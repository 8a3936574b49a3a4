"""Options that several commands share, and what they turn into."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click import Choice, IntRange, argument, option

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

# Reading a path says better than Click what is wrong with it.
PATH = click.Path(readable=False, path_type=Path)

json = option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
force = option("--force", is_flag=True, help="Replace the output if it exists.")
index_file = argument("path", metavar="INDEX", type=PATH)
vector_files = argument("files", metavar="FILE...", nargs=-1, required=True, type=PATH)
neighbours = option("-k", "--k", type=IntRange(1), default=10, help="Neighbours for each query.")
quantizers = option(
    "--quantizer",
    "quantizers",
    metavar="MODULE:CLASS",
    multiple=True,
    help="Also judge this quantizer. Repeatable.",
)
metric = option(
    "--metric", type=Choice(["cosine", "ip", "l2"]), default="cosine", help="How to compare."
)


def _group(name: str, options: dict[str, Decorator]) -> Decorator:
    """Adds the options, and passes their values as one dictionary, the argument `name`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def grouped(**values: Any) -> None:
            group = {key: values.pop(key) for key in options}
            command(**values, **{name: group})

        decorated: Command = grouped
        for add in reversed(options.values()):
            decorated = add(decorated)
        return decorated

    return decorate


def codec(center: str = "Take the rows' shared direction out.", **others: Decorator) -> Decorator:
    """Passes `codec`: keyword arguments for an index or a cache."""
    methods = Choice(["trellis", "unbiased", "mse", "prod"])
    rotations = Choice(["hadamard", "dense", "padded_hadamard", "rotor"])
    seeds = IntRange(0, 2**64 - 1)
    options: dict[str, Decorator] = {
        "method": option("--method", type=methods, default="trellis", help="The quantizer."),
        "rotation": option("--rotation", type=rotations, default="hadamard", help="The rotation."),
        "seed": option("--seed", type=seeds, default=0, help="Decides the rotation."),
        "center": option("--center/--no-center", default=True, help=center),
    }
    return _group("codec", options | others)


def reading(labels: bool = True, types: bool = False) -> Decorator:
    """Passes `reading`: keyword arguments for `rotaq.read`."""
    options: dict[str, Decorator] = {
        "format": option("--format", help="The input's format, if its extension does not say."),
        "column": option("--column", help="The column or array of vectors, or FIRST:LAST."),
    }
    for key in ("id", "label") if labels else ("id",):
        about = f"The column of {key}s. Default: '{key}'; '' for none."
        options[f"{key}_column"] = option(f"--{key}-column", help=about)
        if types:
            options[f"{key}_type"] = option(
                f"--{key}-type", type=Choice(["int", "str"]), help="Default: as in the first rows."
            )
    options |= {
        "header": option("--header/--no-header", default=None, help="Whether a table has one."),
        "decimal": option("--decimal", type=Choice([".", ","]), help="A table's decimal mark."),
        "encoding": option("--encoding", default="utf-8-sig", help="The encoding of a text file."),
    }
    return _group("reading", options)


def numbers(text: str, option: str) -> list[float]:
    """Parses a list such as "2,2.5,4"."""
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise ValueError(f"{option} takes numbers with commas between, not {text!r}") from None
