"""The paper's recipe on other runtimes: 16 exact neighbours, five whole samples, and a majority vote."""

import contextlib
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain

import httpx
import torch
from race import Side
from transformers import AutoModelForCausalLM, AutoTokenizer

from carp import hardware
from carp.lm import PlainAdapter, local_engine
from carp.lm.parsing import read_fields, read_label
from carp.programs import CARP
from carp.progress import in_threads

VOTES, DEMOS, TEMPERATURE, MOST_TOKENS = 5, 16, 0.7, 200
PORT = 8931

Sampler = Callable[[list[list[int]]], list[list[str]]]
"""From prompts to the samples of each."""


def recipe(program: CARP, sampler: Sampler) -> Side:
    labels, retriever, asker = program.question.labels, program.retriever, program.asker
    adapter, engine = PlainAdapter(labels, 4096, asker.throttle), local_engine(asker.lm(program.classify))

    def label(sample: str) -> int | None:
        return read_label(sample[slice(*read_fields(sample, "").get("label", (0, 0)))], labels)

    def classify(texts: list[str]) -> list[object]:
        found = retriever.pool.demos(texts, retriever.encoder.embed(texts), DEMOS)
        prompts = [
            adapter.format(program.classify.signature, list(map(program.shown, demos)), {"text": text})
            for text, demos in zip(texts, found, strict=True)
        ]
        samples = sampler([list(engine.encode(prompt.system, prompt.messages)) for prompt in prompts])
        votes = [Counter(labels[at].value for at in map(label, own) if at is not None) for own in samples]
        return [max(counts, key=counts.get, default=None) for counts in votes]

    return classify


def generate(name: str, dtype: torch.dtype) -> Sampler:
    """Each prompt is read once, and its five samples are one batch."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(hardware.device())

    @torch.inference_mode()
    def sample(prompt: list[int]) -> list[str]:
        ids = torch.tensor([prompt], device=model.device)
        cache = model(ids[:, :-1], logits_to_keep=1).cache
        cache.batch_repeat_interleave(VOTES)
        options = {"do_sample": True, "temperature": TEMPERATURE, "max_new_tokens": MOST_TOKENS}
        ids = ids.repeat(VOTES, 1)
        written = model.generate(ids, attention_mask=torch.ones_like(ids), cache=cache, **options)
        return tokenizer.batch_decode(written[:, len(prompt) :], skip_special_tokens=True)

    return lambda prompts: list(map(sample, prompts))


def ctranslate2(name: str) -> Sampler:
    """In int8. As a static prompt, a text's prompt is read once for its five samples."""
    import ctranslate2

    tokenizer = AutoTokenizer.from_pretrained(name)
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(name).convert(folder, quantization="int8", force=True)
        generator = ctranslate2.Generator(folder, compute_type="int8", intra_threads=torch.get_num_threads())

    def sample(prompt: list[int]) -> list[str]:
        *tokens, last = tokenizer.convert_ids_to_tokens(prompt)
        results = generator.generate_batch(
            [[last]] * VOTES,
            static_prompt=tokens,
            cache_static_prompt=False,
            sampling_topk=50,
            sampling_temperature=TEMPERATURE,
            max_length=MOST_TOKENS,
            include_prompt_in_result=False,
        )
        return tokenizer.batch_decode([result.sequences_ids[0] for result in results])

    return lambda prompts: list(map(sample, prompts))


@contextlib.contextmanager
def llama_cpp(binary: str, gguf: str) -> Iterator[Sampler]:
    """Two texts at a time in ten slots, with the prompt cache on. A text's samples share its prompt."""
    options = {"-m": gguf, "--port": PORT, "-t": torch.get_num_threads(), "-np": 2 * VOTES, "-c": 8192, "-fa": "on"}
    command = [binary, "--kv-unified", *map(str, chain(*options.items()))]
    client = httpx.Client(base_url=f"http://127.0.0.1:{PORT}", timeout=600, trust_env=False)

    def sample(prompt: list[int]) -> list[str]:
        body = {
            "prompt": prompt,
            "n": VOTES,
            "temperature": TEMPERATURE,
            "max_tokens": MOST_TOKENS,
            "cache_prompt": True,
        }
        return [choice["text"] for choice in client.post("/v1/completions", json=body).json()["choices"]]

    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(httpx.TransportError):
                    if client.get("/health").is_success:
                        break
                time.sleep(0.2)
            yield lambda prompts: in_threads(sample, prompts, 2)
        finally:
            server.terminate()
