"""An adapter for the optimisers' own prompts, which each ask for one piece of prose."""

import json
import re
from collections.abc import Mapping
from typing import Any

import dspy
from dspy import lm15
from dspy.adapters import Prompt
from dspy.utils.exceptions import LMError

from carp.lm.adapter import Demos, Signature, disarm
from carp.lm.client import local_engine, send
from carp.lm.throttle import Throttle
from carp.storage import seed_from

LOCAL_TOKENS, API_TOKENS = 160, 1500
"""The longest answer."""
FIELD_CHARACTERS = 6000


class ProseAdapter(dspy.Adapter):
    """The whole answer is the field, so a small model cannot get the form wrong. Requests are metered, and the
    user's text stays text. Optimisers swallow errors, so one that should stop the run is kept in `stop`."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.seed, self.throttle = seed, Throttle(1)
        self.asked = 0
        self.stop: Exception | None = None

    def __call__(
        self, lm: dspy.BaseLM, lm_kwargs: dict[str, Any], signature: Signature, demos: Demos, inputs: dict[str, Any]
    ) -> list[dict[str, Any]]:
        options = {
            "temperature": 0.8,
            "max_tokens": LOCAL_TOKENS if local_engine(lm) else API_TOKENS,
            "seed": seed_from(self.seed, self.asked),
        }
        try:
            if self.stop:
                raise self.stop
            response = send(lm, self.format(signature, demos, inputs), options, self.throttle)
        except LMError:  # one refused prompt is one proposal fewer
            raise
        except Exception as error:
            self.stop = error
            raise
        self.asked += 1
        return [self.parse(signature, response.text or "")]

    def format(self, signature: Signature, demos: Demos, inputs: Mapping[str, Any]) -> Prompt:
        [(wanted, field)] = signature.output_fields.items()
        parts = [
            f"{_title(name)}:\n{(value if isinstance(value, str) else _as_json(value))[:FIELD_CHARACTERS]}"
            for name, value in inputs.items()
            if name in signature.input_fields
        ]
        request = f"Write only the {_title(wanted).lower()}, as plain text. {field.json_schema_extra['desc']}"
        return Prompt(
            system=signature.instructions, messages=(lm15.Message.user(disarm("\n\n".join([*parts, request]))),)
        )

    def parse(self, signature: Signature, completion: str) -> dict[str, str]:
        [name] = signature.output_fields
        text = completion.strip()
        if fenced := re.search(r"```\w*\n(.+?)```", text, re.S):
            text = fenced[1].strip()
        if wrapped := re.fullmatch(r'\{\s*"[^"]+"\s*:\s*("(?:[^"\\]|\\.)*")\s*\}', text):
            text = json.loads(wrapped[1], strict=False)
        return {name: disarm(re.sub(rf"(?i)^\W*{_title(name)}\W*:\W*", "", text).strip('" \n'))}


def _title(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str, indent=1)
