"""A model with each KV cache at equal bytes: predictions, needles, and the speed of generate."""

import argparse
from collections.abc import Iterator
from typing import Any

from bench import peers
from bench.peers import kv
from bench.settings import Settings, positive
from rotaq.kv_eval import fidelity, needles, speed
from rotaq.kv_eval.contenders import Contender, ours
from rotaq.kv_eval.subject import Subject
from rotaq.report import Table

_PARTS = ["predictions", "needles", "speed"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="kv_model: a name or folder")
    add("--measure", nargs="+", choices=_PARTS, default=_PARTS, help="kv_model: what to measure")
    add("--tokens", type=positive, nargs="+", help="kv_model: the lengths of the context")
    add("--passages", type=positive, default=4, help="kv_model: passages or haystacks a length")
    add("--dtype", help="kv_model: by default float32, and bfloat16 for speed")


def run(settings: Settings) -> Iterator[Table]:
    text = settings.data and settings.data / "wikitext2_test.txt"
    for part in settings.measure:
        dtype = settings.dtype or ("bfloat16" if part == "speed" else "float32")
        subject = Subject.load(settings.model, text, dtype)
        if part == "predictions":
            for length in settings.tokens or [2048]:
                # While a quarter is scored, an eighth is new on average, and no press drops that.
                contenders = _contenders(settings, length * 7 // 8, length // 8)
                yield fidelity.measure(subject, contenders, length, settings.passages)
        elif part == "needles":
            lengths = settings.tokens or [1024, 2048, 4096]
            contenders = _contenders(settings, lengths[len(lengths) // 2], 0)
            yield (table := needles.measure(subject, contenders, lengths, settings.passages))
            if path := settings.plot_path("kv_needles"):
                needles.draw(table, path)
        else:
            for length in settings.tokens or [256, 8192]:
                contenders = [ours(bits, bits) for bits in settings.bits or [4]]
                yield speed.measure(subject, contenders, length, settings.rounds)


def _contenders(settings: Settings, length: int, new: int) -> list[Contender]:
    contenders = []
    for bits in settings.bits or (4, 3.5, 2.5):
        kept = (kv.tokens_in_our_bytes(bits, length) - new) / (length - new)
        others: Any = kv.baselines(bits, kept)
        chosen: Any = peers.chosen(settings, others)
        contenders += [ours(bits, bits), *chosen]
    return contenders
