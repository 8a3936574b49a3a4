"""A model with its tokenizer and a text to read, and one sequence that it is reading."""

import copy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from rotaq.transformers.sizes import tensors_in


@dataclass
class Subject:
    name: str
    model: Any
    tokenizer: Any
    text: str

    @classmethod
    def load(cls, name: str, text: Path | None, dtype: str) -> "Subject":
        """`name` is a folder, or a model on the Hub. The default text is Python's own manual."""
        if text is None:
            from pydoc_data.topics import topics

            prose = "\n".join(dict.fromkeys(topics.values()))
        else:
            prose = text.read_text(encoding="utf-8")
        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
        return cls(name, model, tokenizer, prose)

    @property
    def limit(self) -> int:
        """The most tokens that the model reads."""
        return getattr(self.model.config.get_text_config(), "max_position_embeddings", 1 << 20)

    def check_length(self, length: int) -> None:
        if length > self.limit:
            raise ValueError(f"{self.name} reads at most {self.limit:,} tokens, not {length:,}")

    @property
    def start(self) -> list[int]:
        """What the tokenizer puts before a text."""
        begin = self.tokenizer.bos_token_id
        return [begin] if self.tokenizer("a").input_ids[0] == begin else []

    def ids(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False, verbose=False).input_ids

    @cached_property
    def _text_ids(self) -> list[int]:
        return self.ids(self.text)

    def passages(self, length: int, count: int) -> list[list[int]]:
        """Stretches of `length` tokens, spread evenly over the text, that do not overlap."""
        self.check_length(length)
        ids = self._text_ids
        if len(ids) < length * count:
            raise ValueError(f"the text has {len(ids):,} tokens, and this needs {length * count:,}")
        firsts = range(0, len(ids), len(ids) // count)[:count]
        return [(self.start + ids[first : first + length])[:length] for first in firsts]


@dataclass
class Reader:
    """Feeds tokens to a model. It counts their positions itself, since a cache may drop some."""

    model: Any
    cache: Any
    position: int = 0

    def read(self, ids: list[int], keep: int = 0) -> Tensor:
        """The logits after the last `keep` tokens, or after all."""
        positions = torch.arange(self.position, self.position + len(ids))[None]
        self.position += len(ids)
        with torch.no_grad():
            given = {"cache": self.cache, "position_ids": positions, "logits_to_keep": keep}
            return self.model(torch.tensor([ids]), **given).logits[0, -keep:].float()

    def branch(self) -> "Reader":
        return Reader(self.model, copy.deepcopy(self.cache), self.position)

    def nbytes(self) -> int:
        """What the cache says, or else its tensors, with floats at 16 bits whatever their type."""
        if hasattr(self.cache, "nbytes"):
            return self.cache.nbytes
        return sum(
            t.numel() * min(t.element_size(), 2) if t.is_floating_point() else t.nbytes
            for t in tensors_in(self.cache.layers)
        )
