"""Connect to an LM by name, and send it one request with this project's rules for faults."""

import copy
import functools
import os
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

import dspy
from dspy import lm15
from dspy.adapters import Prompt
from dspy.clients.requests import build_request
from dspy.utils import exceptions as faults

from carp.errors import CarpError, ProviderStop, first_line
from carp.lm.local import LocalEngine
from carp.lm.spending import Usage, likely_tokens, meter
from carp.lm.throttle import Throttle
from carp.models import fingerprint, portable
from carp.settings import LOCAL
from carp.storage import digest

VLLM = "hosted_vllm/"
"""DSPy's route to any chat-completions server."""
RETRIES = 5
LONGEST_WAIT = 120.0
"""Seconds. A provider that asks for more stops the run."""
LONGEST_ANSWER = 128_000
"""Tokens, where a request sets no limit."""
OPTIONAL = ("logprobs", "seed", "temperature")
"""Options that a request can do without, if the provider refuses them."""

os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "true")  # or DSPy fetches a price list from GitHub

_engine = functools.lru_cache(maxsize=2)(LocalEngine)
_refused: WeakKeyDictionary[dspy.BaseLM, set[str]] = WeakKeyDictionary()


@dataclass
class Bill:
    """DSPy tells a usage tracker of each call that its cache did not answer, even one that reports no usage."""

    users_tracker: Any
    paid: bool = False

    def add_usage(self, model: str, usage: dict[str, Any]) -> None:
        self.paid = True
        if self.users_tracker:
            self.users_tracker.add_usage(model, usage)


def connect(name: str, api_base: str | None = None) -> dspy.LM:
    """`local/ID_OR_FOLDER`, any DSPy model string, or the name of a model on the server at `api_base`."""
    if name.startswith(LOCAL):
        if api_base:
            raise CarpError(f"{name} runs in this process. With --api-base, name the server's model with --lm.")
        model = name.removeprefix(LOCAL)
        return dspy.LM(name, engine=_engine(model, fingerprint(model)))
    if not api_base:
        return dspy.LM(name, timeout=120)
    if urlsplit(api_base).scheme not in ("http", "https"):
        raise CarpError(f"--api-base is {api_base!r}. Give a URL such as http://localhost:8080/v1.")
    return dspy.LM(
        name if name.startswith(("openai/", VLLM)) else VLLM + name,
        model_type="chat",
        api_base=api_base,
        api_key=os.environ.get("CARP_API_KEY")
        or (name.startswith("openai/") and os.environ.get("OPENAI_API_KEY"))
        or "none",
        timeout=600,
    )


def local_engine(lm: dspy.BaseLM) -> LocalEngine | None:
    return lm.engine if isinstance(lm.engine, LocalEngine) else None


def portable_name(name: str) -> str:
    return LOCAL + portable(name.removeprefix(LOCAL)) if name.startswith(LOCAL) else name


def identity(lm: dspy.BaseLM) -> str:
    """Which model this is, wherever it is served from."""
    return engine.fingerprint if (engine := local_engine(lm)) else lm.model


def server_of(lm: dspy.BaseLM) -> str | None:
    """The address that this LM was given, or that DSPy takes from the environment, in place of a provider's."""
    prefix = lm.model.split("/")[0].upper()
    named = [lm.kwargs.get("api_base"), lm.kwargs.get("base_url")]
    return next(
        filter(None, [*named, os.environ.get(f"{prefix}_API_BASE"), os.environ.get(f"{prefix}_BASE_URL")]), None
    )


def is_private(lm: dspy.BaseLM) -> bool:
    """Whether this LM's name alone would lead somewhere else than this LM does."""
    return not local_engine(lm) and (bool(server_of(lm)) or not isinstance(lm.engine, str))


def send(lm: dspy.BaseLM, prompt: Prompt, options: dict[str, Any], throttle: Throttle) -> lm15.Response:
    """One response, from the cache if possible. `options` has the seed that sets this sample apart.

    Raises `ProviderStop` where no row could get an answer, and DSPy's own error where only this one cannot.
    """
    once = copy.copy(lm)
    once.num_retries = 0  # DSPy would sleep for as long as a provider asks
    # DSPy's cache tells neither servers nor checkpoints apart, so the rollout's name does.
    rollout = digest(identity(lm), server_of(lm), options.get("seed"), options.get("rollout_id"))
    refused = _refused.setdefault(lm, set())
    if "max_completion_tokens" in lm.kwargs:  # a reasoning model: DSPy fixes its sampling and its length
        refused |= {"logprobs", "temperature", "max_tokens"}
    attempt = 0
    while True:
        answered = throttle.answered
        sent = {key: value for key, value in options.items() if key.removeprefix("top_") not in refused}
        try:
            with nullcontext() if local_engine(lm) else throttle.slot():
                return _metered(once, build_request(lm, prompt, sent), rollout_id=rollout, cache=options.get("cache"))
        except faults.ContextWindowExceededError:
            raise
        except (faults.LMInvalidRequestError, faults.LMUnsupportedFeatureError) as error:
            if named := {option for option in OPTIONAL if option in sent and option in str(error).lower()}:
                refused |= named
            elif error.status in (400, 413, 422) and not isinstance(error, faults.LMUnsupportedModelError):
                raise
            else:
                raise _stop(lm, error) from error
        except faults.LMError as error:
            wait = error.retry_after if error.retry_after is not None else 2.0**attempt / 2
            if not faults.is_retryable_lm_error(error) or attempt == RETRIES or wait > LONGEST_WAIT:
                raise _stop(lm, error) from error
            time.sleep(wait)
            # While other requests get answers, a rate limit is no outage.
            attempt = 1 if isinstance(error, faults.LMRateLimitError) and throttle.answered > answered else attempt + 1
        except ImportError as error:
            raise CarpError(
                f"DSPy has no provider of its own for {lm.model!r}. Write a Hugging Face model as local/ID, "
                "give a server's address with --api-base, or install the litellm extra."
            ) from error


def prompt_tokens(lm: dspy.BaseLM, prompt: Prompt | lm15.Request, count: Callable[[str], int] = likely_tokens) -> int:
    """Exact for a local model. For an API, `count` says how many a text has."""
    system = prompt.system if isinstance(prompt.system, str) else None
    if engine := local_engine(lm):
        return len(engine.encode(system, prompt.messages))
    return 3 + sum(count(part or "") + 4 for part in (system, *(message.text for message in prompt.messages)))


def _metered(lm: dspy.BaseLM, request: lm15.Request, **options: Any) -> lm15.Response:
    # No token is shorter than a byte.
    longest = 0 if local_engine(lm) else prompt_tokens(lm, request, lambda text: len(text.encode()))
    most = Usage(1, longest, request.config.max_tokens or LONGEST_ANSWER)
    bill = Bill(dspy.settings.usage_tracker)
    with meter().request(lm.model, most) as used:
        try:
            with dspy.context(usage_tracker=bill):
                response = lm(request, **options)
        except faults.LMTransportError as error:
            used.add(most, times="time" in str(error).lower())  # a request that timed out may still be billed
            raise
        if bill.paid:
            read = response.usage.input_tokens or prompt_tokens(lm, request)
            used.add(Usage(1, read, response.usage.output_tokens or likely_tokens(response.text or "")))
    return response


def _stop(lm: dspy.BaseLM, error: faults.LMError) -> CarpError:
    if isinstance(error.__cause__, CarpError):
        return error.__cause__
    if isinstance(error, faults.LMAuthError | faults.LMNotConfiguredError):
        usual = list(getattr(error, "env_keys", None) or ()) or [f"{lm.model.split('/')[0].upper()}_API_KEY"]
        if lm.kwargs.get("api_base"):
            usual = ["CARP_API_KEY", *usual * lm.model.startswith("openai/")]
        return ProviderStop(f"The API key for {lm.model} is missing or was refused. Set {' or '.join(usual)}.")
    if error.retry_after and error.retry_after > LONGEST_WAIT:
        cause = f"asks us to wait {error.retry_after:.0f} seconds"
    else:
        cause = f"failed ({first_line(error)})"
    return ProviderStop(f"{lm.model} {cause}. Finished calls are cached: the same command resumes from here.")
