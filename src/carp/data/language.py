"""Whether a task's texts need models that read more than English."""

from collections import Counter
from collections.abc import Sequence

from carp.data.task import sample

FOREIGN_SHARE = 0.2
PASSAGE = 200
"""Characters. Short texts are joined up to this length, as a few words do not show their language."""


def other_language(texts: Sequence[str]) -> str | None:
    """The code of the commonest language other than English, if a fifth or more of the text is not English."""
    import py3langid

    joined = " ".join(text[:PASSAGE] for text in sample(texts, 300, seed=0))
    passages = [joined[start : start + PASSAGE] for start in range(0, len(joined) - PASSAGE + 1, PASSAGE)]
    found = Counter(py3langid.classify(passage)[0] for passage in passages)
    del found["en"]
    return found.most_common(1)[0][0] if found and found.total() >= FOREIGN_SHARE * len(passages) else None
