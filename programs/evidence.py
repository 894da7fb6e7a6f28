"""Check what an LM wrote before anyone sees it: clues are quotations, and reasoning backs the label."""

import re

from carp.data import Labels
from carp.lm.parsing import CUT_OFF

MOST_CLUES = 8
NEGATION = re.compile(r"(\bnot|n't|\bthan|\binstead of|\bneither|\bnor)\s+(\w+\s+){0,2}\W*$", re.I)


def whole_words(phrase: str) -> re.Pattern[str]:
    """Matches a phrase in any letter case and spacing, but not inside a longer word."""
    words = r"\s+".join(map(re.escape, phrase.split()))
    return re.compile(rf"(?<![a-z0-9]){words}(?![a-z0-9])", re.I)


def quotations(written: str, text: str) -> list[str]:
    """The passages in a list of clues that really occur in the text, as the text spells them."""
    found: dict[str, str] = {}
    pending = re.split(r"[;\n；]", written)
    if written.endswith(CUT_OFF) and len(pending) > 1:
        pending.pop()
    while pending:
        part = pending.pop(0).strip(" \t\"'“”‘’`*-•.,…")
        if re.search(r"\w", part) and (match := whole_words(part).search(text)):
            found.setdefault(match[0].lower(), match[0])
        elif len(pieces := re.split(r"[\"“”,:()，、]", part)) > 1:
            pending = pieces + pending
    return list(found.values())[:MOST_CLUES]


def whole_sentences(reasoning: str) -> str:
    """Reasoning on one line, without a last sentence that was cut off."""
    line = " ".join(reasoning.split())
    if not line.endswith(CUT_OFF.strip()):
        return line
    return line[: max((end.end() for end in re.finditer(r"[.!?][\"”']?(?=\s)|。", line)), default=0)]


def argued_label(reasoning: str, labels: Labels) -> int | None:
    """The label that reasoning arrives at: the last one that it names and does not deny, if any.

    Labels of one character or of digits alone look like ordinary text, and are not looked for.
    """
    unquoted = re.sub(
        r"[\"“][^\"”]*\s[^\"”]*[\"”]", lambda q: q[0] * (labels.meant_by(q[0][1:-1].strip(".,")) is not None), reasoning
    )
    mentions = [
        (match.end(), -match.start(), column)
        for name, column in labels.spoken.items()
        if len(name) > 1 and not name.isdigit() and name in unquoted.casefold()
        for match in whole_words(name).finditer(unquoted)
        if not NEGATION.search(unquoted[: match.start()])
    ]
    return max(mentions)[2] if mentions else None


def backs(reasoning: str, label: int, labels: Labels) -> bool:
    """Whether there is reasoning, and it does not arrive at another label."""
    return bool(reasoning) and argued_label(reasoning, labels) in (label, None)
