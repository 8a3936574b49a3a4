"""Scores LongBench's JSON Lines files.

One prompt serves all tasks, so the scores compare caches, and are not those of the leaderboard.
"""

import itertools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from rotaq.kv_eval import answers
from rotaq.kv_eval.contenders import UNCOMPRESSED, Contender
from rotaq.kv_eval.subject import Subject
from rotaq.report import Table, progress


@dataclass(frozen=True)
class _Kind:
    score: Callable[[str, str], float]
    tokens: int  # The longest answer.
    request: str  # Follows the context.
    one_line: bool = True


_QUESTION = _Kind(answers.word_overlap, 64, "\n\nAnswer briefly.\nQuestion: {}\nAnswer:")
_SUMMARY = _Kind(answers.rouge_l, 256, "\n\nSummarize the text above. {}\nSummary:", False)
_CODE = _Kind(answers.code_likeness, 64, "{}", False)
_PLACE = _Kind(answers.number_share, 32, "\n\n{}\nThe number of the paragraph that says this:")
_EXAMPLES = "\n{}"  # The context is examples, and the input one more.
_KINDS = {
    **dict.fromkeys(["gov_report", "qmsum", "multi_news", "vcsum"], _SUMMARY),
    **dict.fromkeys(["lcc", "repobench-p"], _CODE),
    **dict.fromkeys(["passage_retrieval_en", "passage_retrieval_zh"], _PLACE),
    "passage_count": _Kind(answers.number_share, 32, "\n\n{}The number of distinct paragraphs:"),
    "dureader": _Kind(answers.rouge_l, 128, _QUESTION.request, False),
    "samsum": _Kind(answers.rouge_l, 128, _EXAMPLES),
    "triviaqa": _Kind(answers.word_overlap, 32, _EXAMPLES),
}


@dataclass(frozen=True)
class Example:
    context: str
    input: str
    answers: list[str]
    kind: _Kind


def read(path: Path, limit: int) -> list[Example]:
    examples = []
    with path.open(encoding="utf-8-sig") as file:
        lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
        for number, line in itertools.islice(lines, limit):
            try:
                examples.append(_parse(line, path.stem))
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                expected = "expected an object with the strings context and input, and answers"
                raise ValueError(f"{path}, line {number}: {expected} ({error})") from None
    if not examples:
        raise ValueError(f"{path} holds no examples")
    return examples


def _parse(line: str, name: str) -> Example:
    row = json.loads(line)
    texts = [row["context"], row["input"], *row["answers"]]
    if isinstance(row["answers"], str) or len(texts) < 3 or {type(t) for t in texts} != {str}:
        raise TypeError("answers must be a list of strings")
    kind = _KINDS.get(row.get("dataset", name).removesuffix("_e"), _QUESTION)
    if row.get("all_classes"):
        kind = _Kind(answers.class_share(row["all_classes"]), 32, _EXAMPLES)
    return Example(row["context"], row["input"], row["answers"], kind)


def measure(
    subject: Subject, contenders: Sequence[Contender], tasks: dict[str, list[Example]], context: int
) -> Table:
    everyone = [UNCOMPRESSED, *contenders]
    note = f"Out of 100. A prompt of more than {context:,} tokens loses its middle."
    columns = {"task": "", "examples": "d", "cache": "", "score": ".2f"}
    table = Table(f"{subject.name}: LongBench", columns, note)
    with progress("Answering") as advance:
        for (name, examples), contender in itertools.product(tasks.items(), everyone):
            total = 0.0
            for example in examples:
                answer = _answer(subject, contender, example, context)
                total += max(example.kind.score(answer, right) for right in example.answers)
            table.add(name, len(examples), contender.name, 100 * total / len(examples))
            advance(len(table.rows) / len(tasks) / len(everyone))
    return table


def _answer(subject: Subject, contender: Contender, example: Example, context: int) -> str:
    kind = example.kind
    prompt = subject.start + subject.ids(example.context + kind.request.format(example.input))
    longest = min(kind.tokens, context // 2)
    half = (context - longest) // 2
    if len(prompt) > 2 * half:
        prompt = prompt[:half] + prompt[-half:]
    # The last token is a call of its own, so that even the first of the answer reads the codes.
    reader = contender.reader(subject.model)
    if len(prompt) > 1:
        reader.read(prompt[:-1], keep=1)
    tokens, text = prompt[-1:], ""
    for _ in range(longest):
        tokens.append(int(reader.read(tokens[-1:]).argmax()))
        text = subject.tokenizer.decode(tokens[1:], skip_special_tokens=True)
        if tokens[-1] == subject.tokenizer.eos_token_id or (
            kind.one_line and "\n" in text.lstrip()
        ):
            break
    return text.lstrip().split("\n")[0] if kind.one_line else text
