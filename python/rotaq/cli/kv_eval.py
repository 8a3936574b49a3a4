"""rotaq kv-eval"""

from pathlib import Path
from typing import Any

from click import Choice, IntRange, argument, command, option

import rotaq
from rotaq.cli import options as o
from rotaq.imports import load_class, require
from rotaq.report import Table, print_tables

_PARTS = ("predictions", "needles", "speed")


@command("kv-eval")
@argument("model")
@option("--bits", default="4,3.5,2.5", help="The widths to try. 4/3 is for keys/values.")
@option("--measure", help=f"Some of {','.join(_PARTS)}. Default: all, or LongBench alone.")
@option("--text", type=o.PATH, help="A text to read. Default: Python's manual.")
@option("--context", type=IntRange(32), help="Tokens. Default: 2048, or the model's limit.")
@option("--passages", type=IntRange(1), default=2, help="To score, and haystacks a length.")
@option("--plot", type=o.PATH, help="Draw the needles' heat map into this file.")
@option("--longbench", type=o.PATH, multiple=True, help="Score this JSON Lines file. Repeatable.")
@option("--examples", type=IntRange(1), default=50, help="The most to take from each such file.")
@o.quantizers
@o.codec(
    center="Take the keys' means out.",
    balance=option("--balance/--no-balance", default=True, help="Scale keys to suit the queries."),
    exact_first=option(
        "--exact-first", type=IntRange(0), default=4, help="First tokens to keep at 16 bits."
    ),
    exact_recent=option(
        "--exact-recent", type=IntRange(0), default=128, help="Last tokens to keep at 16 bits."
    ),
)
@option(
    "--dtype",
    type=Choice(["float32", "bfloat16", "float16"]),
    default="float32",
    help="The type that the model runs in.",
)
@o.json
def kv_eval(
    model: str,
    bits: str,
    measure: str | None,
    text: Path | None,
    context: int | None,
    passages: int,
    plot: Path | None,
    longbench: tuple[Path, ...],
    examples: int,
    quantizers: tuple[str, ...],
    codec: dict[str, Any],
    dtype: str,
    as_json: bool,
) -> None:
    """Measure what a compressed KV cache does to your model.

    MODEL is a folder, or a name on the Hugging Face Hub.
    """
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
    exact = {name: codec[name] for name in ("exact_first", "exact_recent")}
    caches = [contenders.ours(keys, values, **codec) for keys, values in widths]
    means = list(dict.fromkeys(sum(pair) / 2 for pair in widths))
    for spec in quantizers:
        caches += contenders.from_class(load_class(spec), means, **exact)
    tasks = {str(path): suite.read(path, examples) for path in longbench}

    require("torch", "transformers").set_num_threads(rotaq.num_threads())
    subject = Subject.load(model, text, dtype)
    context = context or min(2048, subject.limit)
    subject.check_length(context)
    if "predictions" in parts and context * 3 // 4 < sum(exact.values()) + 65:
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
