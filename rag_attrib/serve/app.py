"""The routes."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ..errors import DeadlineError, InputError, LimitError, RagAttribError, SetupError, describe
from ..guard.guard import Guard, ensure_guard
from ..guard.remote import api_key
from ..runtime import off_loop
from .admission import QUEUE_SIZE, Admission
from .kept import KEPT_CHARACTERS, KeptSources
from .metrics import Metrics
from .schema import AssessRequest, CheckRequest, PrepareRequest, Problem, StoredVerdict
from .service import Service, WholeAnswersOnlyError

logger = logging.getLogger("rag_attrib")

_SWEEP_SECONDS = 1
_STATUSES = {LimitError: 413, InputError: 422, WholeAnswersOnlyError: 409, DeadlineError: 504}
_PROBLEMS = {
    401: "The key is missing or wrong",
    403: "The server has no key, and the caller is not on loopback",
    408: "The body came too slowly",
    413: "The body or its text is past a limit",
    415: "The body is not declared as JSON",
    422: "The body is malformed. The detail names the field",
    500: "The server's set-up is wrong",
    503: "The queue is full. Try again after Retry-After seconds",
}


def create_app(
    guard: Guard | None = None,
    *,
    key: str | None = None,
    queue_size: int = QUEUE_SIZE,
    kept_characters: int = KEPT_CHARACTERS,
    on_failure: Callable[[Exception], object] | None = None,
) -> FastAPI:
    """An ASGI app that serves `guard`, and warms it up as it starts.

    Args:
        key: What callers must send. The default is RAG_ATTRIB_API_KEY. Without one, only loopback is served.
        queue_size: The most requests that wait or are being checked. More get 503.
        kept_characters: How much of recent sources keeps its reading, for streams and repairs.
        on_failure: Called with the error, if the guard can't warm up.
    """
    guard, key = ensure_guard(guard), key or api_key()
    if guard.on_ungrounded in ("shadow", "raise"):
        raise SetupError(f"A server replies with a verdict, so its policy can't be {guard.on_ungrounded!r}.")
    if queue_size < 1 or kept_characters < 0:
        raise SetupError("The queue's size must be 1 or more, and the characters to keep 0 or more.")
    kept, metrics = KeptSources(kept_characters), Metrics()
    metrics.kept.set_function(lambda: kept.size)
    app = FastAPI(
        title="rag-attrib",
        version=version("rag-attrib"),
        lifespan=partial(_lifespan, guard, kept, on_failure),
        docs_url=None,  # both pages load their scripts from other hosts
        redoc_url=None,
        telemetry={"logs": False, "auto_configure": False},  # its logs would hold errors' messages
    )
    app.state.ready = app.state.failed = False
    app.add_middleware(Admission, key=key, queue_size=queue_size, metrics=metrics)
    app.add_exception_handler(RagAttribError, _refused)
    for malformed in (RequestValidationError, 400):
        app.add_exception_handler(malformed, _malformed)
    bearer = [Depends(HTTPBearer(auto_error=False))] if key else []  # for the schema alone
    app.include_router(_checks(Service(guard, kept), metrics), dependencies=bearer)
    app.include_router(_probes())
    return app


def _checks(service: Service, metrics: Metrics) -> APIRouter:
    router = APIRouter()
    problems: dict[int | str, Any] = {code: {"model": Problem, "description": why} for code, why in _PROBLEMS.items()}

    @router.post("/v1/check", response_model=StoredVerdict, responses=problems)
    async def check(body: CheckRequest) -> Response:
        """Judge an answer, and show the reply's `text`. A check that fails gives a verdict with the status "error"."""
        metrics.count_verdict(verdict := await off_loop(partial(service.check, body)))
        return await off_loop(lambda _: _json(verdict.to_dict()))

    # These two are for `Guard(server=...)` of the same release.
    @router.post("/v1/assess", include_in_schema=False)
    async def assess(body: AssessRequest) -> Response:
        return Response(await off_loop(partial(service.assess, body)), media_type="application/json")

    @router.post("/v1/prepare", include_in_schema=False)
    async def prepare(body: PrepareRequest) -> Response:
        await off_loop(lambda _: service.prepare(body))
        return _json({})

    @router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def prometheus_metrics() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return router


def _probes() -> APIRouter:
    router = APIRouter(responses={503: {"model": Problem}})

    @router.get("/healthz", response_model=Problem)
    async def health(request: Request) -> Response:
        """200, unless the models failed to load."""
        return _problem(503, "The guard could not start.") if request.app.state.failed else _problem(200, "Alive.")

    @router.get("/readyz", response_model=Problem)
    async def readiness(request: Request) -> Response:
        """200 once the models are warm."""
        return _problem(200, "Ready.") if request.app.state.ready else _problem(503, "The models are not warm.")

    return router


@asynccontextmanager
async def _lifespan(
    guard: Guard, kept: KeptSources, on_failure: Callable[[Exception], object] | None, app: FastAPI
) -> AsyncIterator[None]:
    async def warm_up() -> None:
        try:
            await off_loop(lambda _: guard.warm_up())
        except Exception as error:
            app.state.failed = True
            logger.error("The guard could not start. %s", describe(error))
            if on_failure:
                on_failure(error)
        else:
            app.state.ready = True
            logger.info("The models are warm.")

    async def sweep() -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            kept.sweep()

    tasks = [asyncio.create_task(job()) for job in (warm_up, sweep)]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()


def _json(value: object, status: int = 200) -> Response:
    """In ASCII, which also carries a lone surrogate."""
    return Response(json.dumps(value), status, media_type="application/json")


def _problem(status: int, detail: str) -> Response:
    return _json({"detail": detail}, status)


async def _refused(_: Request, error: Exception) -> Response:
    if (status := next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 500)) == 500:
        logger.error("A request failed. %s", error)
    return _problem(status, str(error))


async def _malformed(_: Request, error: Exception) -> Response:
    """FastAPI's own reply would repeat the input."""
    found = error.errors()[:5] if isinstance(error, RequestValidationError) else []
    if not found or found[0]["type"] == "json_invalid":
        return _problem(422, "body: It is not JSON in UTF-8.")
    places = (".".join(str(part)[:40] for part in fault["loc"][1:]) or "body" for fault in found)
    return _problem(422, " ".join(f"{place}: {fault['msg']}." for place, fault in zip(places, found, strict=True)))
