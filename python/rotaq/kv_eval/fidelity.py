"""How far a cache moves the model's predictions."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rotaq.kv_eval.contenders import UNCOMPRESSED, Contender
from rotaq.kv_eval.subject import Subject
from rotaq.report import Table, progress

# A call sees its own tokens exactly, so calls must be short beside the exact recent window.
STEP = 16

_COLUMNS = {"cache": "", "bits a value": ".2f", "perplexity": ".3f", "change in %": "+.2f"}
_COLUMNS |= {"KL divergence": ".5f", "top-1 agreement": ".4f"}


def measure(subject: Subject, contenders: Sequence[Contender], context: int, count: int) -> Table:
    """Scores the last quarter of `count` passages, after a prompt of the rest."""
    everyone = [UNCOMPRESSED, *contenders]
    sums = torch.zeros(len(everyone), 4, dtype=torch.float64)
    with progress("Scoring") as advance:
        for number, passage in enumerate(subject.passages(context, count)):
            for index, contender in enumerate(everyone):
                logs, size = _read(subject, contender, passage)
                if index == 0:
                    right, full_size = logs, size
                scored = torch.tensor(passage[-len(logs) :])
                loss = torch.nn.functional.nll_loss(logs, scored)
                divergence = (right.exp() * (right - logs)).nansum(-1).mean()
                agreement = (logs.argmax(-1) == right.argmax(-1)).double().mean()
                sums[index] += torch.tensor([16 * size / full_size, loss, divergence, agreement])
                advance((number + (index + 1) / len(everyone)) / count)

    note = (
        f"{count * len(logs):,} scored tokens, read {STEP} a call after a prompt of "
        f"{context - len(logs) - 1:,}. Bits count all that the cache holds meanwhile."
    )
    table = Table(f"{subject.name}: predictions at {context:,} tokens", _COLUMNS, note)
    means = (sums / count).tolist()
    for contender, (bits, loss, *others) in zip(everyone, means, strict=True):
        table.add(
            contender.name, bits, math.exp(loss), 100 * math.expm1(loss - means[0][1]), *others
        )
    return table


def _read(subject: Subject, contender: Contender, passage: list[int]) -> tuple[Tensor, int]:
    """The scored tokens' log-probabilities, and the sum of the cache's sizes after each call."""
    prompt = len(passage) * 3 // 4
    reader = contender.reader(subject.model)
    reader.read(passage[:prompt], keep=1)
    logits, size = [], 0
    for first in range(prompt, len(passage) - 1, STEP):
        logits.append(reader.read(passage[first : min(first + STEP, len(passage) - 1)]))
        size += reader.nbytes()
    return torch.cat(logits).log_softmax(-1), size
