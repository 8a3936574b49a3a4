"""Imports that happen at run time: optional libraries, and classes that users name."""

import importlib
import os
import sys
from types import ModuleType
from typing import Any


def require(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or says which extra installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        message = f"this needs {error.name}; install it with: pip install 'rotaq[{extra}]'"
        raise ModuleNotFoundError(message, name=error.name) from error


def load_class(spec: str) -> Any:
    """Returns what "module:Class" names. The module may lie in the current folder."""
    module, _, name = spec.partition(":")
    if not module or not name or module.startswith("."):
        raise ValueError(f"expected module:Class, such as my_codec:Codec, not {spec!r}")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return getattr(importlib.import_module(module.removesuffix(".py")), name)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise ImportError(f"cannot load {spec}: {error}") from error
