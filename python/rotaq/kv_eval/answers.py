"""Scores from 0 to 1 for an answer against a reference, of the kinds that LongBench uses."""

import difflib
import re
import string
from collections import Counter
from collections.abc import Callable, Sequence

_HAN = "\u4e00-\u9fff"
_PUNCTUATION = str.maketrans("", "", string.punctuation)


def _words(text: str) -> list[str]:
    """In lower case. Each Chinese character is a word."""
    return re.findall(f"[{_HAN}]|[^\\W{_HAN}]+", text.lower().translate(_PUNCTUATION))


def _f_score(shared: int, one: Sequence[str], other: Sequence[str]) -> float:
    return 2 * shared / (len(one) + len(other)) if shared else 0.0


def word_overlap(answer: str, right: str) -> float:
    """The F1 of their words, articles aside."""
    one, other = ([w for w in _words(t) if w not in ("a", "an", "the")] for t in (answer, right))
    return _f_score((Counter(one) & Counter(other)).total(), one, other)


def rouge_l(answer: str, right: str) -> float:
    """The F1 of their longest common subsequence of words."""
    one, other = _words(answer), _words(right)
    longest = [0] * (len(other) + 1)
    for word in one:
        above = longest.copy()
        for j, theirs in enumerate(other):
            longest[j + 1] = above[j] + 1 if word == theirs else max(above[j + 1], longest[j])
    return _f_score(longest[-1], one, other)


def number_share(answer: str, right: str) -> float:
    """The share of the answer's numbers that are the reference's."""
    numbers = re.findall(r"\d+", answer)
    return sum(n in re.findall(r"\d+", right)[:1] for n in numbers) / max(len(numbers), 1)


def code_likeness(answer: str, right: str) -> float:
    """How alike the reference and the first line of code are."""
    lines = (line for line in answer.lstrip("\n").split("\n") if not re.search("`|#|//", line))
    return difflib.SequenceMatcher(None, next(lines, ""), right).ratio()


def class_share(classes: Sequence[str]) -> Callable[[str, str], float]:
    """One over the number of classes that the answer names, if the right one is among them."""

    def score(answer: str, right: str) -> float:
        named = [c for c in classes if c in answer and (c == right or c not in right)]
        return 1 / len(named) if right in named else 0.0

    return score
