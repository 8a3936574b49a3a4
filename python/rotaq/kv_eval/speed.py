"""The time and the memory that a prompt takes, and the speed of `generate` after it."""

import copy
import ctypes
import gc
import re
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch

from rotaq.evaluation.timing import machine, seconds
from rotaq.kv_eval.contenders import UNCOMPRESSED, Contender
from rotaq.kv_eval.subject import Reader, Subject
from rotaq.report import Table

NEW_TOKENS = 16

_COLUMNS = {"cache": "", "times smaller": ".2f", "prompt seconds": ".2f", "peak MiB": ",.0f"}
_COLUMNS |= {"tokens/s": ".1f", "speed-up": ".2f"}


def measure(subject: Subject, contenders: Sequence[Contender], context: int, rounds: int) -> Table:
    """The prompt is read once, and then the caches take turns to generate up to `context`."""
    everyone = [UNCOMPRESSED, *(each for each in contenders if not each.simulated)]
    passage = subject.passages(context, 1)[0][: 1 - NEW_TOKENS]
    prompts, readers = [], []
    for contender in everyone:
        contender.reader(subject.model).read(passage[:64], keep=1)  # Brings the weights in.
        readers.append(contender.reader(subject.model))
        prompts.append(_seconds_and_peak(partial(readers[-1].read, passage[:-1], keep=1)))
    turns = [[_generate(reader, passage) for reader in readers] for _ in range(rounds)]
    speeds = [NEW_TOKENS / statistics.median(times) for times in zip(*turns, strict=True)]

    note = f"Peak is the prompt's growth of resident memory. {subject.model.dtype}, {machine()}."
    table = Table(f"{subject.name}: speed at {context:,} tokens", _COLUMNS, note)
    for contender, reader, prompt, speed in zip(everyone, readers, prompts, speeds, strict=True):
        smaller = readers[0].nbytes() / reader.nbytes()
        table.add(contender.name, smaller, *prompt, speed, speed / speeds[0])
    return table


def _generate(reader: Reader, passage: list[int]) -> float:
    ids = torch.tensor([passage])
    options = {"max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS, "do_sample": False}
    given = {"attention_mask": torch.ones_like(ids), "cache": copy.deepcopy(reader.cache)}
    return seconds(partial(reader.model.generate, ids, pad_token_id=0, **options, **given))


def _seconds_and_peak(job: Callable[[], object]) -> tuple[float, float | None]:
    """The peak is in MiB, and known only on Linux."""
    gc.collect()
    try:
        ctypes.CDLL(None).malloc_trim(0)  # Or the job would reuse what an earlier one freed.
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    except (AttributeError, OSError):
        return seconds(job), None
    before = _peak_mib()
    return seconds(job), _peak_mib() - before


def _peak_mib() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
