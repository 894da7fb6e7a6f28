"""CARP: a compiler for accurate, explainable and cheap text classifiers, as DSPy programs.

The names below load on first use, so that importing this package imports neither torch nor DSPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from carp.errors import CarpError

if TYPE_CHECKING:
    from carp.compiler.optimise import examples, metric
    from carp.compiler.pipeline import compile, estimate_compile
    from carp.compiler.program import Program, load
    from carp.compiler.recalibration import recalibrate
    from carp.jobs.audit import audit
    from carp.jobs.estimate import estimate_labelling
    from carp.jobs.labelling import label_file, label_table
    from carp.jobs.rationales import export_rationales, import_rationales
    from carp.lm import connect
    from carp.sklearn import CarpClassifier

__all__ = [
    "CarpClassifier",
    "CarpError",
    "Program",
    "audit",
    "compile",
    "connect",
    "estimate_compile",
    "estimate_labelling",
    "examples",
    "export_rationales",
    "import_rationales",
    "label_file",
    "label_table",
    "load",
    "metric",
    "recalibrate",
]

_HOMES = {
    "compiler.optimise": ("examples", "metric"),
    "compiler.pipeline": ("compile", "estimate_compile"),
    "compiler.program": ("Program", "load"),
    "compiler.recalibration": ("recalibrate",),
    "jobs.audit": ("audit",),
    "jobs.estimate": ("estimate_labelling",),
    "jobs.labelling": ("label_file", "label_table"),
    "jobs.rationales": ("export_rationales", "import_rationales"),
    "lm": ("connect",),
    "sklearn": ("CarpClassifier",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"carp.{home}"), name)
    raise AttributeError(f"module 'carp' has no attribute {name!r}")
