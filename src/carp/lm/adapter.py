"""The paper's plain `INPUT: / CLUES: / REASONING: / LABEL:` layout, as a DSPy adapter."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import dspy
import numpy as np
from dspy import lm15
from dspy.adapters import Prompt
from dspy.utils.exceptions import AdapterParseError, ContextWindowExceededError, LMError
from scipy.special import log_softmax

from carp.data import Labels
from carp.errors import first_line
from carp.lm.client import local_engine, prompt_tokens, send
from carp.lm.parsing import CUT_OFF, label_probabilities, read_fields, read_label
from carp.lm.spending import Usage, likely_tokens, meter
from carp.lm.throttle import Throttle
from carp.progress import in_threads
from carp.storage import seed_from

Signature = type[dspy.Signature]
Demos = Sequence[Mapping[str, Any]]

ATTEMPTS = 3
"""Tries for one valid answer."""
UNSEEN = 1e-4
"""The probability of a label that a provider gave none."""
USUAL_REASONING = 30
"""Tokens."""
CONTROL = re.compile(r"<(?=[|｜]|/?s>|(?:start|end)_of_turn>|<CUSTOM-TYPE)|\[(?=/?INST\]|\[ ?##)")
"""The first character of the markers that chat servers and DSPy act on. A space after it disarms them."""


def disarm(text: str) -> str:
    return CONTROL.sub(r"\g<0> ", text)


def as_line(value: object) -> str:
    """Any text as one line, which can start no field and no turn."""
    return disarm(" ".join(str(value).split()))


@dataclass
class Run:
    """One sampled answer. If it is not valid, `error` says why and it has no fields."""

    fields: dict[str, str] = field(default_factory=dict)
    label: int | None = None
    scores: np.ndarray | None = None
    """Log-probabilities of the labels; minus infinity for those that were not on offer."""
    basis: str = "vote shares"
    error: str = ""
    text_was_cut: bool = False
    prompt_tokens: int = 0


class PlainAdapter(dspy.Adapter):
    """Makes one call: its runs side by side, each with its own seed, its own retries and its own failure.

    A completion has the signature's fields alone, so that nothing else ends up in saved demos. Scores and
    faults are in `runs`.
    """

    def __init__(self, labels: Labels, context: int, throttle: Throttle, offered: Sequence[int] | None = None) -> None:
        super().__init__()
        self.labels, self.context, self.throttle = labels, context, throttle
        self.offered = list(range(len(labels)) if offered is None else offered)
        self.runs: list[Run] = []

    def __call__(
        self, lm: dspy.BaseLM, lm_kwargs: dict[str, Any], signature: Signature, demos: Demos, inputs: dict[str, Any]
    ) -> list[dict[str, Any]]:
        options = {"seed": 0, "max_tokens": 200, **lm_kwargs}
        among = options.pop("votes", range(1))  # not `n`, with which DSPy would raise a low temperature
        votes = range(options.pop("n")) if "n" in options else among
        self.runs = in_threads(lambda vote: self._run(lm, options, signature, demos, inputs, vote), votes, len(votes))
        return [{name: run.fields.get(name) for name in signature.output_fields} for run in self.runs]

    def format(self, signature: Signature, demos: Demos, inputs: Mapping[str, Any]) -> Prompt:
        def lines(fields: Mapping[str, Any], values: Mapping[str, Any]) -> str:
            given = [name for name in fields if values.get(name) not in (None, "")]
            return "\n".join(f"{_prefix(name)} {as_line(values[name])}" for name in given)

        asked, answered = signature.input_fields, signature.output_fields
        form = lines(answered, {name: info.json_schema_extra["desc"] for name, info in answered.items()})
        messages = []
        for demo in demos:
            messages += [
                lm15.Message.user(lines(asked, demo) or _prefix("text")),
                lm15.Message.assistant(lines(answered, demo) or _prefix("label")),
            ]
        messages.append(lm15.Message.user(lines(asked, inputs)))
        return Prompt(system=f"{signature.instructions}\nAnswer in this form:\n{form}", messages=tuple(messages))

    def parse(self, signature: Signature, completion: str, text: str = "") -> dict[str, str]:
        spans = _spans(signature, completion, text)
        fields = {name: disarm(completion[slice(*spans.get(name, (0, 0)))].strip()) for name in signature.output_fields}
        if "label" in fields:
            if (column := read_label(fields["label"], self.labels)) is None:
                raise AdapterParseError(type(self).__name__, signature, completion)
            fields["label"] = self.labels[column].wording
        return fields

    def _run(
        self,
        lm: dspy.BaseLM,
        options: dict[str, Any],
        signature: Signature,
        demos: Demos,
        inputs: dict[str, Any],
        vote: int,
    ) -> Run:
        engine = local_engine(lm)
        context = min(self.context, engine.context) if engine else self.context
        options = dict(options)
        run, attempt = Run(), 0
        while attempt < ATTEMPTS:
            room = context - min(options["max_tokens"] + 16, context // 2)
            prompt, run.text_was_cut = self._fit(lm, signature, demos, inputs, room)
            text = (prompt.messages[-1].text or "").split("\n")[0].partition(" ")[2]
            if meter().rehearsal:
                return self._rehearse(lm, prompt, signature, demos, text)
            sample = options | self._steering(lm, signature, text, min(options["max_tokens"], context // 2))
            sample["seed"] = seed_from(options["seed"], text, vote, attempt)
            try:
                response = send(lm, prompt, sample, self.throttle)
            except LMError as error:
                run.error = f"the provider refused the request ({first_line(error)})"
                too_long = isinstance(error, ContextWindowExceededError) or "context" in str(error).lower()
                if not too_long or context < 256:
                    break
                context = min(context, _tokens(lm, prompt) + options["max_tokens"]) * 2 // 3
                continue
            run.prompt_tokens += response.usage.input_tokens or prompt_tokens(lm, prompt)
            completion = (response.text or "") + CUT_OFF * (response.finish_reason == "length")
            try:
                run.fields, run.error = self.parse(signature, completion, text), ""
            except AdapterParseError:
                run.error = f"the LM's answer names no label: {completion!r}"
                attempt += 1
                options["temperature"] = max(options.get("temperature") or 0.0, 0.7)
                if response.finish_reason == "length":
                    options["max_tokens"] *= 3
                continue
            if "label" in run.fields:
                tail = completion[_spans(signature, completion, text)["label"][0] :]
                self._score(run, response, tail, whole_labels=engine is not None)
            break
        return run

    def _rehearse(self, lm: dspy.BaseLM, prompt: Prompt, signature: Signature, demos: Demos, text: str) -> Run:
        """Count a request, and make up a valid answer that is as long as the demos' are."""
        lengths = [likely_tokens(demo["reasoning"]) for demo in demos if demo.get("reasoning")] or [USUAL_REASONING]
        label = self.labels.meant_by(demos[-1].get("label")) if demos else None
        label = self.offered[0] if label is None else label
        made_up = {
            "clues": " ".join(text.split()[:8]),
            "reasoning": " ".join(["word"] * round(np.mean(lengths))),
            "label": self.labels[label].wording,
        }
        run = Run({name: made_up[name] for name in signature.output_fields}, prompt_tokens=prompt_tokens(lm, prompt))
        run.label, run.scores = label, log_softmax(20 * np.eye(1, len(self.labels), label)[0])
        written = sum(likely_tokens(f"{_prefix(name)} {value}") + 1 for name, value in run.fields.items())
        with meter().request(lm.model, Usage()) as used:
            used.add(Usage(1, run.prompt_tokens, written))
        return run

    def _fit(
        self, lm: dspy.BaseLM, signature: Signature, demos: Demos, inputs: dict[str, Any], room: int
    ) -> tuple[Prompt, bool]:
        """A prompt of at most `room` tokens. The farthest demos go first, then the end of the text."""
        text = inputs["text"][: room * 16]
        while True:
            prompt = self.format(signature, demos, inputs | {"text": text})
            size = _tokens(lm, prompt)
            if size <= room or (not demos and len(text) < 32):
                return prompt, len(text) < len(inputs["text"])
            if demos:
                demos = demos[1:]
            else:
                text = text[: int(len(text) * min(room / size, 0.95))]

    def _steering(self, lm: dspy.BaseLM, signature: Signature, text: str, max_tokens: int) -> dict[str, Any]:
        """The options that get label scores out of this kind of LM."""
        if not local_engine(lm):
            return {"logprobs": True, "top_logprobs": 5} if "label" in signature.output_fields else {}
        lines: dict[str, dict[str, Any]] = {
            "clues": {"max_tokens": max(max_tokens // 3, 1), "quotes": text},
            "reasoning": {"max_tokens": max_tokens * 2 // 3},
            "label": {"choices": [self.labels[column].wording for column in self.offered]},
        }
        return {"lines": [{"prefix": _prefix(name), **lines[name]} for name in signature.output_fields]}

    def _score(self, run: Run, response: lm15.Response, tail: str, whole_labels: bool) -> None:
        label = run.label = self.labels.wordings.index(run.fields["label"])
        tokens = response.logprobs or ()
        run.scores = np.full(len(self.labels), -np.inf)
        if whole_labels:
            run.scores[self.offered], run.basis = log_softmax([t.logprob for t in tokens]), "label scores"
            return
        shares = label_probabilities(tokens, tail, label, self.labels.spoken, len(self.labels))
        if shares is None:
            shares = np.eye(1, len(self.labels), label)[0]
        else:
            run.basis = "log-probabilities"
        possible = sorted({*self.offered, label})
        run.scores[possible] = log_softmax(np.log(shares[possible] + UNSEEN))


def _prefix(field_name: str) -> str:
    return "INPUT:" if field_name == "text" else f"{field_name.upper()}:"


def _spans(signature: Signature, completion: str, text: str) -> dict[str, tuple[int, int]]:
    """A completion with no markers at all is taken for the last field."""
    return read_fields(completion, text) or {list(signature.output_fields)[-1]: (0, len(completion))}


def _tokens(lm: dspy.BaseLM, prompt: Prompt) -> int:
    """Exact for a local model. For an API it is a high estimate: three bytes a token."""
    return prompt_tokens(lm, prompt, lambda text: len(text.encode()) // 3)
