"""The server's routes, its limits, and who may call it."""

import asyncio
import gc
import hmac
import ipaddress
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import to_json
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from carp.compiler.program import Program
from carp.data import Value
from carp.errors import CarpError
from carp.lm import Meter
from carp.progress import note
from carp.serve.batcher import Batcher, Busy

MOST_TEXTS = 2048
MOST_BYTES = 16 << 20
POLICY = "default-src 'self'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
"""No other site may frame the page, and nothing in it can load a script but its own."""


class Texts(BaseModel):
    model_config = ConfigDict(extra="forbid")

    texts: list[str] = Field(max_length=MOST_TEXTS)
    explain: bool = Field(False, description="Have the LM write clues and reasoning for every row.")


class Precedent(BaseModel):
    text: str
    label: Value | list[Value]
    similarity: float
    model_labelled: bool


class Prediction(BaseModel):
    model_config = ConfigDict(extra="allow")

    label: Value | list[Value] | None
    confidence: float | None
    probabilities: dict[str, float]
    clues: list[str]
    reasoning: str
    precedents: list[Precedent]
    decided_by: Literal["encoder", "lm", "fusion", "concepts"] | None
    status: Literal["ok", "abstained", "error"]
    detail: str


class Predictions(BaseModel):
    predictions: list[Prediction]


def create_app(program: Program, token: str | None = None, meter: Meter | None = None) -> FastAPI:
    """Without a token, it answers only requests that name a loopback address."""
    batcher = Batcher(program, meter or Meter())

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await asyncio.to_thread(batcher.close)

    def admit(request: Request) -> None:
        headers = request.headers
        if token and not hmac.compare_digest(headers.get("authorization", "").encode(), f"Bearer {token}".encode()):
            raise HTTPException(401, "Send the token as Authorization: Bearer TOKEN.", {"WWW-Authenticate": "Bearer"})
        if token:
            return
        # A page can point its own domain at this machine, and can post a form or plain text without asking.
        if not is_loopback(request.url.hostname or ""):
            raise HTTPException(403, "Without a token, call this server as localhost or 127.0.0.1.")
        if (origin := headers.get("origin")) and origin.partition("://")[2] != headers.get("host"):
            raise HTTPException(403, "Pages of other sites may not call this server.")
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise HTTPException(415, "Send Content-Type: application/json.")

    app = FastAPI(title="CARP", summary=program.findings.task, docs_url=None, redoc_url=None, lifespan=lifespan)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MOST_BYTES)

    schema = {"requestBody": {"required": True, "content": {"application/json": {"schema": Texts.model_json_schema()}}}}

    @app.post("/predict", response_model=Predictions, openapi_extra=schema)
    async def predict(request: Request) -> Response:
        """A prediction for each text, in order."""
        admit(request)  # before the body is read
        try:
            body = Texts.model_validate_json(await request.body())
            predictions = await asyncio.wrap_future(batcher.submit(body.texts, body.explain))
        except ValidationError as error:
            raise HTTPException(422, [{"loc": e["loc"], "msg": e["msg"]} for e in error.errors()[:5]]) from None
        except Busy:
            raise HTTPException(503, "Too many rows are waiting. Try again soon.", {"Retry-After": "1"}) from None
        except CarpError as error:
            raise HTTPException(502, str(error)) from error
        return Response(to_json({"predictions": predictions}), media_type="application/json")

    @app.get("/health")
    async def health() -> dict[str, Any]:
        return {"status": "ok", "waiting": batcher.encoder_lane.rows + batcher.lm_lane.rows}

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(Path(__file__).with_name("page.html"), headers={"Content-Security-Policy": POLICY})

    @app.get("/page.js", include_in_schema=False)
    async def script() -> Response:
        return FileResponse(Path(__file__).with_name("page.js"), media_type="text/javascript")

    return app


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def serve(
    program: Program,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    max_cost: float | None = None,
    price: str | tuple[float, float] | None = None,
) -> None:
    """Until Ctrl-C or SIGTERM, which let accepted requests finish."""
    if not token and not is_loopback(host):
        raise CarpError(f"Other machines could reach {host}. Set CARP_SERVE_TOKEN to a secret that callers must send.")
    meter = Meter.for_model(program.lm_name, max_cost, price)
    if program.asks_lm:
        meter.price(program.get_lm().model)
    app = create_app(program, token, meter)
    gc.freeze()  # or every collection walks through all that torch and transformers have imported
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family, backlog=2048) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        note(f"Serving on http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        with suppress(KeyboardInterrupt):
            uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
