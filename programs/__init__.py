"""The classifiers, as `dspy.Module`s."""

from carp.programs.asking import Asker
from carp.programs.base import Classifier, Pending, Verdict
from carp.programs.cascade import Cascade, Routing
from carp.programs.concepts import ConceptZeroShot
from carp.programs.encoder import EncoderClassifier
from carp.programs.explainer import Explainer
from carp.programs.multi_label import MultiLabel
from carp.programs.prompted import CARP, PROMPTED, CoT, Prompted, Vanilla

__all__ = [
    "CARP",
    "PROMPTED",
    "Asker",
    "Cascade",
    "Classifier",
    "CoT",
    "ConceptZeroShot",
    "EncoderClassifier",
    "Explainer",
    "MultiLabel",
    "Pending",
    "Prompted",
    "Routing",
    "Vanilla",
    "Verdict",
]
