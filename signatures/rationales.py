"""Explain a label that is already known: clues first, then reasoning (section 4.2.1 of the CARP paper)."""

import dspy

from carp.signatures.classify import CLUES, REASONING


class FindClues(dspy.Signature):
    """{task} The right label is given. List the clues in the input that support it, in at most 15 words."""

    text: str = dspy.InputField()
    label: str = dspy.InputField()
    clues: str = dspy.OutputField(desc=CLUES)


class GiveReasoning(dspy.Signature):
    """{task} The right label is given. Explain how the clues lead to it, in at most 50 words."""

    text: str = dspy.InputField()
    label: str = dspy.InputField()
    clues: str = dspy.InputField()
    reasoning: str = dspy.OutputField(desc=REASONING)


# The tasks of the two programs that judge rationales (section 6.6 of the CARP paper).
RELIABILITY = "Decide whether the REASONING about a text supports the CONCLUSION."
ENTAILMENT = "Decide whether the HYPOTHESIS follows from the PREMISE."

# Small models copy a form far better than they follow a description of one. These belong to no benchmark.
WORKED_EXAMPLES = (
    {
        "text": "The lobby looks grand, but the room smelled of smoke and nobody ever came to fix the shower.",
        "label": "unhappy",
        "clues": "smelled of smoke; nobody ever came",
        "reasoning": "The praise for the lobby is outweighed by a smelly room and staff who ignored a fault, "
        "so the label is unhappy.",
    },
    {
        "text": "Fold the egg whites into the batter and bake for twenty minutes, until golden.",
        "label": "cooking",
        "clues": "egg whites; batter; bake for twenty minutes",
        "reasoning": "Ingredients and a baking time are the steps of a recipe, so the label is cooking.",
    },
    {
        "text": "I did not expect much from such a cheap tent, yet it never let in a drop all week.",
        "label": "satisfied",
        "clues": "did not expect much; never let in a drop",
        "reasoning": "The writer had low hopes and was pleasantly surprised that the tent stayed dry, "
        "so the label is satisfied.",
    },
)
