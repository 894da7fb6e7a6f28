"""CARP: a compiler for accurate, explainable and cheap text classifiers, as DSPy programs.

The names below load on first use, so that importing this package imports neither torch nor DSPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from carp.errors import CarpError

if TYPE_CHECKING:
    from carp.compiler.pipeline import compile
    from carp.compiler.program import Program, load
    from carp.lm import connect

__all__ = ["CarpError", "Program", "compile", "connect", "load"]

_HOMES = {"compile": "compiler.pipeline", "Program": "compiler.program", "load": "compiler.program", "connect": "lm"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'carp' has no attribute {name!r}")
    return getattr(import_module(f"carp.{_HOMES[name]}"), name)
