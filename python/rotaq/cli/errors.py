"""Turns an exception into one line on standard error."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rotaq import FormatError
from rotaq.report import printable


@contextmanager
def reported_errors() -> Iterator[None]:
    """Exits with status 1 on any error. ROTAQ_TRACEBACK=1 lets the exception through."""
    try:
        yield
    except Exception as error:
        if os.environ.get("ROTAQ_TRACEBACK"):
            raise
        print(f"error: {printable(_describe(error))}", file=sys.stderr)
        sys.exit(1)


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return "out of memory"
    text = " ".join(str(error).splitlines())
    if isinstance(error, OSError | ValueError | TypeError | ImportError | FormatError):
        return text
    return f"{type(error).__name__}: {text} (ROTAQ_TRACEBACK=1 shows where)"
