"""A local Hugging Face model as a DSPy engine. Concurrent requests share each step of the model."""

import functools
import threading
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import torch
from dspy import lm15
from jinja2 import TemplateError

from carp import hardware
from carp.lm.decoding import Answer, Line, Writer
from carp.lm.packed import PackedRuntime
from carp.lm.runtimes import Cursor, EncoderDecoderRuntime, Feed, Parts, PlainRuntime, Runtime, Step
from carp.models import as_plain_text, pretrained
from carp.progress import note
from carp.shared import Shared

STEP_TOKENS = 768
"""Prompt tokens that one step takes in, so that running answers are not held up for long."""


@dataclass(eq=False)
class Job:
    prompt: Parts
    config: lm15.Config
    lines: list[Line]
    result: Future[Answer] = field(default_factory=Future)
    feeds: list[Feed] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.sizes = {hash(self.prompt[: at + 1]): len(part) for at, part in enumerate(self.prompt)}
        """Of the prompt's parts. Jobs that share a part have the same key for it."""
        self.length = sum(self.sizes.values())

    @property
    def most_written(self) -> int:
        return sum(line.max_tokens + 2 * len(line.choices) for line in self.lines) or self.config.max_tokens or 512


class LocalEngine(Shared):
    """Loads its weights on the first request."""

    def __init__(self, name: str, fingerprint: str) -> None:
        self.name, self.fingerprint = name, fingerprint
        self.config, self.tokenizer = pretrained("AutoConfig", name), pretrained("AutoTokenizer", name)
        limit = getattr(self.config.get_text_config(), "max_position_embeddings", None)
        self.context: int = limit or min(self.tokenizer.model_max_length, 1 << 15)
        """The most tokens that the model reads."""
        self._lock = threading.Lock()
        self._waiting: deque[Job] = deque()
        self._working = False
        self.encode = functools.lru_cache(256)(self._encode)  # a prompt is measured, then sent once for each vote

    def _encode(self, system: str | None, messages: tuple[lm15.Message, ...]) -> tuple[int, ...]:
        """A conversation as tokens. The model's control tokens stay plain text inside a message."""
        turns = [("system", system)] * bool(system) + [(message.role, message.text) for message in messages]
        chat = [{"role": role, "content": as_plain_text(text or "", self.tokenizer)} for role, text in turns]
        if not self.tokenizer.chat_template:
            text = "".join(turn["content"] + ("\n" if turn["role"] == "user" else "\n\n") for turn in chat)
            return tuple(self.tokenizer.encode(text, verbose=False))
        options = {"add_generation_prompt": True, "enable_thinking": False, "tokenize": False}
        try:
            text = self.tokenizer.apply_chat_template(chat, **options)
        except TemplateError:  # some templates have no system turn
            opening = {"role": "user", "content": "\n\n".join(turn["content"] for turn in chat[:2])}
            text = self.tokenizer.apply_chat_template([opening, *chat[2:]], **options)
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _parts(self, system: str | None, messages: tuple[lm15.Message, ...]) -> Parts:
        """The instructions, the demos and the last message. That message's first word is usually a field's name."""
        prompt = self.encode(system, messages)
        opening = lm15.Message.user((messages[-1].text or "").partition(" ")[0])
        starts = (self.encode(system, (*before, opening)) for before in ((), messages[:-1]))
        cuts = {0, *(_shared_length(prompt[:-1], start) for start in starts), len(prompt)}
        return tuple(prompt[start:end] for start, end in pairwise(sorted(cuts)))

    def complete(self, request: lm15.Request) -> lm15.Response:
        form: Any = (request.config.extensions or {}).get("lines", ())
        system = request.system if isinstance(request.system, str) else None
        job = Job(self._parts(system, request.messages), request.config, [Line(**line) for line in form])
        if job.length >= self.context:
            raise lm15.ContextLengthError(f"The prompt has {job.length} tokens; the limit is {self.context}.")
        with self._lock:
            self._waiting.append(job)
            if not self._working:
                self._working = True
                threading.Thread(target=self._work, name="carp-lm").start()
        answer = job.result.result()
        return lm15.Response(
            id=None,
            model=request.model,
            message=lm15.Message.assistant(answer.text),
            finish_reason="length" if answer.cut_off else "stop",
            usage=lm15.Usage(input_tokens=job.length, output_tokens=answer.tokens),
            logprobs=tuple(lm15.TokenLogprob(label, score) for label, score in answer.scores.items()) or None,
        )

    @functools.cached_property
    def _model(self) -> Any:
        note(f"Loading {self.name}")
        kind = "AutoModelForSeq2SeqLM" if self.config.is_encoder_decoder else "AutoModelForCausalLM"
        return hardware.for_inference(
            lambda: pretrained(kind, self.name),
            lambda model: hardware.decoder_layer() if PackedRuntime.suits(model) else None,
        )

    @functools.cached_property
    def _runtime(self) -> Runtime:
        if PackedRuntime.suits(self._model):
            return PackedRuntime(self._model, spare=self._room // 2)
        return (EncoderDecoderRuntime if self.config.is_encoder_decoder else PlainRuntime)(self._model)

    @functools.cached_property
    def _room(self) -> int:
        """How many tokens' keys and values may be held at once."""
        config = self.config.get_text_config()
        heads = config.num_attention_heads
        width = config.hidden_size * (getattr(config, "num_key_value_heads", None) or heads) // heads
        on_gpu = hardware.device().type == "cuda" and self._model
        memory = torch.cuda.mem_get_info()[0] // 3 if on_gpu else 1 << 30
        return memory // (2 * config.num_hidden_layers * width * hardware.float_type().itemsize)

    @torch.inference_mode()
    def _work(self) -> None:
        running: dict[Job, Generator[list[Feed], list[Step], Answer]] = {}
        starts: dict[Parts, tuple[Cursor, list[int]]] = {}
        finished = 0
        while True:
            with self._lock:
                if not running and not self._waiting:
                    self._working = False
                    return
            jobs = [*running]
            try:
                for job in self._admit(jobs):
                    jobs.append(job)
                    if job.prompt not in starts:
                        starts[job.prompt] = self._runtime.start(job.prompt, job.most_written)
                    running[job] = self._answer(job, *starts[job.prompt])
                    job.feeds = next(running[job])
                steps = iter(self._runtime.advance([feed for job in jobs for feed in job.feeds]))
                for job in jobs:
                    try:
                        job.feeds = running[job].send([next(steps) for _ in job.feeds])
                    except StopIteration as done:
                        del running[job]
                        job.result.set_result(done.value)
            except Exception as error:
                running = {}
                self._recover([job for job in jobs if not job.result.done()], error)
            finished += len(starts)
            starts = {job.prompt: starts[job.prompt] for job in running}
            if (finished := finished - len(starts)) >= 16:
                finished = 0
                hardware.release_memory()

    def load(self) -> None:
        self._runtime  # noqa: B018

    def _recover(self, jobs: list[Job], error: Exception) -> None:
        """Out of memory, the jobs start again in smaller batches. Any other error goes to every caller."""
        prompts = {job.prompt for job in jobs}
        with self._lock:
            if isinstance(error, torch.OutOfMemoryError) and len(prompts) > 1:
                self._room = sum(_sizes(jobs).values()) // 2
                vars(self).pop("_runtime", None)  # what it keeps for later prompts has to fit that room too
                self._waiting.extendleft(reversed(jobs))
                return
            jobs, self._waiting = [*jobs, *self._waiting], deque()
        for job in jobs:
            job.result.set_exception(error)

    def _admit(self, running: list[Job]) -> list[Job]:
        """The waiting jobs that join this step: other votes on a running prompt, then as many as fit.

        Those that are mostly read already go first, such as ones whose block of demos is in use.
        """
        self.load()  # requests gather meanwhile
        sizes, admitted, unread = _sizes(running), [], 0
        held = sum(sizes.values()) + sum(job.most_written for job in running)

        def new(job: Job) -> int:
            return sum(size for part, size in job.sizes.items() if part not in sizes)

        with self._lock:
            for job in sorted(self._waiting, key=lambda job: new(job) > job.length // 2):
                if (more := new(job)) and sizes and (unread >= STEP_TOKENS or held + more > self._room):
                    continue
                sizes |= job.sizes
                unread, held = unread + more, held + more + job.most_written
                self._waiting.remove(job)
                admitted.append(job)
        return admitted

    def _answer(self, job: Job, cursor: Cursor, pending: list[int]) -> Generator[list[Feed], list[Step], Answer]:
        ends = self._model.generation_config.eos_token_id
        ends = {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None}
        generator = torch.Generator()
        generator.seed() if job.config.seed is None else generator.manual_seed(job.config.seed)
        writer = Writer(self.tokenizer, frozenset(ends), job.config.temperature or 0.0, generator)
        if job.lines:
            return writer.form(cursor, pending, job.lines)
        return writer.free_text(cursor, pending, min(job.most_written, self.context - job.length))


def _sizes(jobs: list[Job]) -> dict[int, int]:
    return {part: size for job in jobs for part, size in job.sizes.items()}


def _shared_length(one: tuple[int, ...], other: tuple[int, ...]) -> int:
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))
