"""rotaq kv-eval"""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import rotaq
from rotaq.cli import options as o
from rotaq.imports import load_class, require
from rotaq.report import Table, print_tables

_PARTS = ("predictions", "needles", "speed")


def kv_eval(
    model: Annotated[str, Argument(help="A folder, or a model's name on the Hugging Face Hub.")],
    bits: Annotated[str, Option(help="The widths to try. 4/3 is for keys/values.")] = "4,3.5,2.5",
    measure: Annotated[
        str | None, Option(help=f"Some of {','.join(_PARTS)}. Default: all, or LongBench alone.")
    ] = None,
    text: Annotated[Path | None, Option(help="A text to read. Default: Python's manual.")] = None,
    context: Annotated[
        int | None, Option(min=32, help="Tokens. Default: 2048, or the model's limit.")
    ] = None,
    passages: Annotated[int, Option(min=1, help="Passages to score, and haystacks a length.")] = 2,
    plot: Annotated[Path | None, Option(help="Draw the needles' heat map into this file.")] = None,
    longbench: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Score this JSON Lines file. Repeatable.")
    ] = None,
    examples: Annotated[int, Option(min=1, help="The most to take from each such file.")] = 50,
    quantizers: o.Quantizers = None,
    method: o.Method = "trellis",
    rotation: o.Rotation = "hadamard",
    seed: o.Seed = 0,
    center: Annotated[bool, Option(help="Take the keys' means out.")] = True,
    balance: Annotated[bool, Option(help="Scale the keys' channels to suit the queries.")] = True,
    exact_first: Annotated[int, Option(min=0, help="First tokens to keep at 16 bits.")] = 4,
    exact_recent: Annotated[int, Option(min=0, help="Last tokens to keep at 16 bits.")] = 128,
    dtype: Annotated[
        Literal["float32", "bfloat16", "float16"], Option(help="The type that the model runs in.")
    ] = "float32",
    as_json: o.Json = False,
) -> None:
    """Measure what a compressed KV cache does to your model."""
    parts = measure.split(",") if measure else [] if longbench else list(_PARTS)
    if unknown := set(parts) - set(_PARTS):
        raise ValueError(f"--measure takes some of {','.join(_PARTS)}, not {min(unknown)!r}")
    if plot:
        require("matplotlib", "plots")
        if "needles" not in parts or not plot.parent.is_dir():
            raise ValueError("--plot needs the needles to be measured, and a folder that exists")

    from rotaq.kv_eval import contenders, fidelity, needles, speed
    from rotaq.kv_eval import longbench as suite
    from rotaq.kv_eval.subject import Subject

    widths = contenders.parse_widths(bits)
    exact = {"exact_first": exact_first, "exact_recent": exact_recent}
    codec: dict[str, Any] = {"method": method, "rotation": rotation, "seed": seed}
    codec |= {"center": center, "balance": balance, **exact}
    caches = [contenders.ours(keys, values, **codec) for keys, values in widths]
    means = list(dict.fromkeys(sum(pair) / 2 for pair in widths))
    for spec in quantizers or []:
        caches += contenders.from_class(load_class(spec), means, **exact)
    tasks = {str(path): suite.read(path, examples) for path in longbench or []}

    require("torch", "transformers").set_num_threads(rotaq.num_threads())
    subject = Subject.load(model, text, dtype)
    context = context or min(2048, subject.limit)
    subject.check_length(context)
    if "predictions" in parts and context * 3 // 4 < exact_first + exact_recent + 65:
        raise ValueError(f"at {context} tokens the prompt would stay exact; raise --context")
    for cache in caches:
        cache.make(subject.model)  # One that cannot serve the model fails before the long work.

    tables: list[Table] = []

    def show(table: Table) -> None:
        tables.append(table)
        if not as_json:
            print_tables([table])

    if "predictions" in parts:
        show(fidelity.measure(subject, caches, context, passages))
    if "needles" in parts:
        lengths = [context >> halvings for halvings in (2, 1) if context >> halvings >= 512]
        show(needles.measure(subject, caches, [*lengths, context], passages))
        if plot:
            needles.draw(tables[-1], plot)
    if "speed" in parts:
        show(speed.measure(subject, caches, context, rounds=3))
    if tasks:
        show(suite.measure(subject, caches, tasks, context))
    if as_json:
        print_tables(tables, as_json)
