"""Fill a signature in for one task."""

from collections.abc import Iterable

import dspy

from carp.data import Question

ANY_TASK = "Classify the text."


def specialise(signature: type[dspy.Signature], question: Question, listed: bool = True) -> type[dspy.Signature]:
    """The signature with the task's description in its instructions, and its labels in the label field.

    The labels stay out of the instructions so that an optimiser cannot lose them. If they are not `listed`,
    each input brings its own options.
    """
    instructions = " ".join(signature.instructions.split()).replace("{task}", question.description or ANY_TASK)
    if question.clue_types and "clues" in signature.output_fields:
        instructions += f" Clues are these: {', '.join(question.clue_types)}."
    signature = signature.with_instructions(instructions)
    if "label" not in signature.output_fields:
        return signature
    labels = list_options(question, range(len(question.labels))) if listed else "the OPTIONS"
    description = signature.fields["label"].json_schema_extra["desc"].replace("{labels}", labels)
    return signature.with_updated_fields("label", desc=description)


def list_options(question: Question, columns: Iterable[int]) -> str:
    labels = [question.labels[column] for column in columns]
    return ", ".join(label.wording + f" ({label.description})" * bool(label.description) for label in labels)
