"""A provider that answers after 300 ms, and DSPy's own few-shot program with retrieved demos."""

import asyncio
import multiprocessing
import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

import dspy
import uvicorn
from fastapi import FastAPI, Request
from race import Side

from carp.data import Row
from carp.lm.spending import likely_tokens
from carp.retrievers import Encoder

LATENCY = 0.3
REASONING = "The reviewer weighs the film's story against its craft, and the tone of those words settles the matter."


def _serve(listener: socket.socket, rows: Sequence[Row], tokens) -> None:
    """It knows the rows' labels, and answers in the form that it is asked in."""
    app, gold = FastAPI(), {row.text: row.label for row in rows}

    @app.post("/v1/chat/completions")
    async def complete(request: Request) -> dict:
        contents = [message["content"] for message in (await request.json())["messages"]]
        turns = [c if isinstance(c, str) else "".join(part["text"] for part in c) for c in contents]
        text = re.search(r"(?:INPUT: |<text>\s*)([^\n<]*)", turns[-1])[1].strip()
        fields = {"clues": " ".join(text.split()[:5]), "reasoning": REASONING, "label": gold.get(text, rows[0].label)}
        form = "<{0}>{2}</{0}>" if "<text>" in turns[-1] else "{1}: {2}"
        reply = "\n".join(form.format(name, name.upper(), value) for name, value in fields.items())
        usage = {"prompt_tokens": sum(map(likely_tokens, turns)), "completion_tokens": likely_tokens(reply)}
        tokens.value += sum(usage.values())
        await asyncio.sleep(LATENCY)
        choice = {"index": 0, "message": {"role": "assistant", "content": reply}, "finish_reason": "stop"}
        return {"id": "1", "model": "scripted", "choices": [choice], "usage": usage}

    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


@contextmanager
def provider(rows: Sequence[Row]) -> Iterator[tuple[str, object]]:
    """Its address, and a counter of the tokens that it billed."""
    spawn = multiprocessing.get_context("spawn")
    listener, tokens = socket.create_server(("127.0.0.1", 0), backlog=512), spawn.Value("q")
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    process = spawn.Process(target=_serve, args=(listener, rows, tokens))
    process.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1", tokens
    finally:
        process.terminate()


class Sentiment(dspy.Signature):
    """Classify the sentiment of a movie review."""

    text: str = dspy.InputField()
    clues: str = dspy.OutputField()
    reasoning: str = dspy.OutputField()
    label: Literal["negative", "positive"] = dspy.OutputField()


def knn_few_shot(lm: dspy.LM, encoder: Encoder, train: Sequence[Row], threads: int) -> Side:
    """Its bootstrap takes one sample and not five, which is the cheapest way to run it."""
    examples = [dspy.Example(text=row.text, label=row.label).with_inputs("text") for row in train]
    optimiser = dspy.KNNFewShot(16, examples, dspy.Embedder(encoder.embed, caching=False))
    program = optimiser.compile(dspy.Predict(Sentiment, n=5, temperature=0.7), teacher=dspy.Predict(Sentiment))

    def classify(texts: list[str]) -> list[object]:
        with dspy.context(lm=lm):
            asked = [dspy.Example(text=text).with_inputs("text") for text in texts]
            said = program.batch(asked, num_threads=threads, disable_progress_bar=True)
        return [dspy.majority(prediction).label for prediction in said]

    return classify
