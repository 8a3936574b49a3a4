"""Needles in a haystack: numbers planted in a text, and asked for once it is in the cache."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rotaq.evaluation import plots
from rotaq.kv_eval.contenders import UNCOMPRESSED, Contender
from rotaq.kv_eval.subject import Reader, Subject
from rotaq.report import Table, progress

DEPTHS = (
    0,
    20,
    40,
    60,
    80,
)  # In percent. The last tokens are exact, so a needle there tests little.
_CITIES = ("Lisbon", "Oslo", "Cairo", "Denver", "Madrid", "Sydney", "Vienna", "Boston", "Tokyo")


@dataclass
class _Needle:
    question: list[int]
    answer: list[int]

    def is_found(self, reader: Reader) -> bool:
        """Whether greedy decoding would give the answer."""
        logits = reader.branch().read(self.question + self.answer[:-1], keep=len(self.answer))
        return logits.argmax(-1).tolist() == self.answer


def measure(
    subject: Subject, contenders: Sequence[Contender], lengths: Sequence[int], trials: int
) -> Table:
    """One haystack holds a needle at each depth, so a column of the grid costs one prompt."""
    everyone = [UNCOMPRESSED, *contenders]
    columns = {"cache": "", "tokens": ",d", **{f"at {depth}%": ".2f" for depth in DEPTHS}}
    note = f"The share found in {trials} haystacks, by depth. Each holds {len(DEPTHS)} needles."
    table = Table(f"{subject.name}: needles", {**columns, "found": ".2f"}, note)
    stacks = {
        length: [
            _plant(subject, passage, random.Random(length + trial))
            for trial, passage in enumerate(subject.passages(length, trials))
        ]
        for length in lengths
    }
    with progress("Searching for needles") as advance:
        for contender in everyone:
            for length in lengths:
                found = []
                for haystack, needles in stacks[length]:
                    reader = contender.reader(subject.model)
                    reader.read(haystack, keep=1)
                    found.append([needle.is_found(reader) for needle in needles])
                shares = [sum(column) / trials for column in zip(*found, strict=True)]
                table.add(contender.name, length, *shares, sum(shares) / len(shares))
                advance(len(table.rows) / len(everyone) / len(lengths))
    return table


def _plant(
    subject: Subject, passage: list[int], chance: random.Random
) -> tuple[list[int], list[_Needle]]:
    needles = []
    for city in chance.sample(_CITIES, len(DEPTHS)):
        question = f"\nThe secret number of {city} is"
        asked = subject.ids(question)
        whole = subject.ids(f"{question} {chance.randrange(10_000, 100_000)}")
        needles.append(_Needle(asked, whole[len(asked) :]))
    sentences = [needle.question + needle.answer + subject.ids(".\n") for needle in needles]
    room = len(passage) - sum(map(len, sentences)) - max(map(len, sentences))
    if room < len(DEPTHS):
        raise ValueError(f"{len(passage)} tokens are too few for {len(DEPTHS)} needles")
    haystack = passage[:room]
    for depth, sentence in reversed(list(zip(DEPTHS, sentences, strict=True))):
        place = max(room * depth // 100, min(room // 10, 16))  # Clear of the exact first tokens.
        haystack[place:place] = sentence
    return haystack, needles


def draw(table: Table, path: Path) -> None:
    """A heat map for each cache."""
    names = plots.distinct(table, "cache")
    with plots.figure(path, len(names), across=4) as panels:
        for panel, name in zip(panels, names, strict=True):
            rows = table.where("cache", name)
            grid = [[row[f"at {depth}%"] for row in rows] for depth in DEPTHS]
            image = panel.imshow(grid, vmin=0, vmax=1, cmap="viridis", aspect="auto")
            panel.set_xticks(range(len(rows)), [f"{row['tokens']:,}" for row in rows])
            panel.set_yticks(range(len(DEPTHS)), [f"{depth}%" for depth in DEPTHS])
            found = sum(row["found"] for row in rows) / len(rows)
            panel.set(title=f"{name}: {found:.0%}", xlabel="tokens", ylabel="depth")
        panels[0].figure.colorbar(image, ax=panels, label="share found")
