"""The three prompts that the CARP paper compares (its Figure 2)."""

import dspy

CLUES = "the words and phrases of the input that matter most, copied exactly and separated by semicolons"
REASONING = "one or two short sentences on what the clues mean together, ending with the label that follows"


class Direct(dspy.Signature):
    """{task}"""

    text: str = dspy.InputField()
    options: str = dspy.InputField(default="")
    label: str = dspy.OutputField(desc="one of {labels}")


class StepByStep(dspy.Signature):
    """{task} Think step by step before you decide."""

    text: str = dspy.InputField()
    options: str = dspy.InputField(default="")
    reasoning: str = dspy.OutputField(desc="your steps, in one or two short sentences")
    label: str = dspy.OutputField(desc="one of {labels}")


class ClueReasonLabel(dspy.Signature):
    """{task} First collect clues from the input. Then reason from them, minding negation, contrast and irony.
    Then decide."""

    text: str = dspy.InputField()
    options: str = dspy.InputField(default="")
    clues: str = dspy.OutputField(desc=CLUES)
    reasoning: str = dspy.OutputField(desc=REASONING)
    label: str = dspy.OutputField(desc="one of {labels}")
