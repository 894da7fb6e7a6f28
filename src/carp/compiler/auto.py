"""`--program auto` with labelled rows: build the encoder and CARP, measure them, and keep what pays."""

import numpy as np

from carp.compiler import few_labels, named, selection, teachers
from carp.compiler.held_out import HeldOut
from carp.compiler.optimise import optimise
from carp.compiler.panel import texts_to_learn
from carp.compiler.workshop import Workshop
from carp.data import fold, sample
from carp.programs import Cascade, Classifier
from carp.retrievers import Encoder, Index, finetune

FEW_ROWS = 400
FEW_A_LABEL = 25


def has_few_labels(shop: Workshop) -> bool:
    return len(shop.task.train) < max(FEW_ROWS, FEW_A_LABEL * len(shop.question.labels))


def build(shop: Workshop) -> tuple[Classifier, HeldOut]:
    few = has_few_labels(shop)
    encoder, held, taught = few_labels.build(shop) if few else (*named.build_encoder(shop), None)
    summary, tried = shop.findings.program, selection.first_trial(len(held.rows), shop.settings)
    trial = [] if shop.settings.optimizer else [row.text for row in held.hardest_first().rows[:tried]]
    carp = shop.prompted("carp", encoder.retriever, trial)
    if seen := set(optimise(shop, carp, held.rows)):
        held = held.subset([at for at, row in enumerate(held.rows) if row not in seen])
    winner, answers = selection.choose(shop, encoder, held, carp, taught)
    if not few and shop.task.unlabelled and isinstance(winner, Cascade):
        return _distil(shop, winner, answers, summary)
    return winner, answers


def _distil(shop: Workshop, cascade: Cascade, before: HeldOut, summary: str) -> tuple[Classifier, HeldOut]:
    """The cascade labels the unlabelled texts that its encoder is least sure of, and the encoder learns them.

    It then needs the LM for fewer rows to be as accurate.
    """
    settings, old = shop.settings, cascade.encoder
    labelled = {fold(row.text) for row in [*shop.task.train, *shop.held]}
    texts = texts_to_learn(shop, [text for text in shop.task.unlabelled if fold(text) not in labelled])
    confidence = np.exp(old.scores(texts, old.encoder.embed(texts, "Reading the unlabelled texts")).max(1))
    hard = [texts[at] for at in np.argsort(confidence, kind="stable") if confidence[at] < cascade.routing.gate]
    budget = settings.teacher_tokens // (4 * (settings.k + 1) if cascade.prompted.writes else 1)
    if not (hard := hard[: teachers.affordable(hard, budget, settings.context)]):
        return cascade, before
    taught = np.exp(np.array([v.scores for v in cascade.judge(hard, "Labelling the texts that teach most")]))

    gold = old.retriever.rows
    replayed = sample(gold.examples, 3 * len(hard), settings.seed)
    targets = np.vstack([taught, np.eye(len(shop.question.labels))[[example.label for example in replayed]]])
    lesson = [*hard, *(example.text for example in replayed)]
    encoder, head = finetune(old.encoder, lesson, targets, settings.training, settings.seed)
    student = shop.encoder_classifier(encoder, head, _read_again(gold, encoder))
    if old.retriever.pool is not None:
        student.retriever.pool = _read_again(old.retriever.pool, encoder)
    lm = cascade.prompted.deepcopy()
    if lm.retriever:
        lm.retriever, lm.explainer = student.retriever, shop.explainer

    kept = shop.findings.program
    shop.findings.program = f"{summary} and on {len(hard):,} texts that the LM labelled"
    first, *_, rival = shop.findings.candidates
    if matched := selection.match(shop, student, lm, before):
        shop.findings.candidates.append(rival)
        shop.note(
            f"Distillation took the encoder from {first.accuracy:.1%} to {shop.findings.candidates[0].accuracy:.1%} "
            f"on held-out rows, and the LM's share from {before.lm_share:.0%} to {matched[1].lm_share:.0%}."
        )
        return matched
    shop.findings.program = kept
    shop.note("Learning from the LM's labels of the unlabelled texts did not pay on held-out rows, so it is left out.")
    return cascade, before


def _read_again(index: Index, encoder: Encoder) -> Index:
    return Index(index.examples, encoder.embed([example.text for example in index.examples], "Indexing"))
