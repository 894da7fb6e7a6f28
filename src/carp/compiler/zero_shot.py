"""Classifiers from label names alone: the concept paper's, and our default, which learns from teachers."""

import numpy as np

from carp.compiler import teachers
from carp.compiler.panel import Panel, fewest_texts, texts_to_learn
from carp.compiler.workshop import Workshop
from carp.programs import Cascade, Classifier, Routing
from carp.retrievers import Index

ADAPTING_ROWS = 300
GATE = 0.9
"""With nothing to fit on, the LM is asked where similarity to the names is less sure than this."""


def build_concepts(shop: Workshop) -> Classifier:
    """The concept method. Except with the `paper` preset, it adapts to any texts, never to their labels."""
    settings = shop.settings
    program = teachers.concept_program(shop)
    shop.findings.program = (
        f"The concept method: {settings.keywords} keywords from {shop.name(settings.masked_lm)} "
        f"with {len(program.templates)} templates, in {shop.name(str(shop.vectors or 'Numberbatch'))}"
    )
    if settings.verbalizer:
        shop.findings.program = f"A plain verbalizer on {shop.name(settings.masked_lm)}"
    texts = texts_to_learn(shop, [*shop.task.unlabelled, *(row.text for row in shop.task.train)])
    if settings.preset != "paper" and (texts := texts[: max(ADAPTING_ROWS, fewest_texts(shop))]):
        program.adapt(texts, "Adapting to the unlabelled texts")
        shop.findings.program += f", adapted on {len(texts):,} unlabelled texts"
    return program


def build_default(shop: Workshop) -> Classifier:
    """An encoder that teachers have taught. Without texts to teach on: the label names, and the LM if unsure."""
    encoder = shop.pretrained(shop.settings.sentence_encoder)
    names = teachers.name_head(encoder, shop.question.labels)
    if texts := texts_to_learn(shop, shop.task.unlabelled):
        panel = Panel(shop, encoder, names, texts)
        panel.consult_concepts()
        panel.consult_lm()
        return panel.student("similarity to the label names")

    shop.note(f"With {fewest_texts(shop):,} or more texts in --unlabelled, this would be more accurate and need no LM.")
    direct = teachers.direct_program(shop)
    shop.findings.program = (
        f"Similarity to the label names in {shop.name(shop.settings.sentence_encoder)}, "
        f"and where that is unsure, {shop.describe(direct)}"
    )
    no_rows = Index([], np.zeros((0, names.weight.shape[1])))
    return Cascade(shop.encoder_classifier(encoder, names, no_rows), direct, Routing(gate=GATE))
