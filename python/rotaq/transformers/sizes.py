"""The memory that transformers' own cache layers hold."""

from collections.abc import Iterator

from torch import Tensor


def tensors_in(holder: object) -> Iterator[Tensor]:
    """The plain tensors in an object's attributes, through containers and quantized tensors."""
    if type(holder) is Tensor:
        yield holder
    elif isinstance(holder, list | tuple):
        for item in holder:
            yield from tensors_in(item)
    elif isinstance(holder, dict):
        yield from tensors_in(list(holder.values()))
    elif hasattr(holder, "__dict__") and not callable(holder):
        yield from tensors_in(vars(holder))
