"""Which requests get in: the key, the size and the queue are checked before a body is read."""

from __future__ import annotations

import asyncio
import hmac
import ipaddress
import logging
import time

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..guard import wire
from .metrics import Metrics

logger = logging.getLogger("rag_attrib")

MAX_BODY_BYTES = 16_000_000  # the limits on a check's text fit in this, however JSON escapes it
QUEUE_SIZE = 64
_BODY_SECONDS = 30
_HUNG_UP = 499
_OPEN = ("/healthz", "/readyz")
_QUEUED = ("/v1/check", "/v1/assess", "/v1/prepare")
_TOO_LARGE = f"The body is over {MAX_BODY_BYTES:,} bytes. Send less in one check."


class Admission:
    """ASGI middleware. It also cancels the work of a caller that hangs up, and keeps errors' messages out of logs."""

    def __init__(self, app: ASGIApp, key: str, queue_size: int, metrics: Metrics) -> None:
        self._app, self._key, self._room, self._metrics = app, key.encode(), queue_size, metrics
        self._accepted = 0
        metrics.accepted.set_function(lambda: self._accepted)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        route = scope["path"].removeprefix(scope.get("root_path", "").rstrip("/"))
        started, status = time.perf_counter(), _HUNG_UP

        async def reply(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, MutableHeaders(scope=message)[wire.FORMAT_HEADER] = message["status"], wire.FORMAT
            await send(message)

        try:
            if route not in _OPEN:
                self._require_key(scope)
            queued = route in _QUEUED and scope["method"] == "POST"
            await (self._queued if queued else self._app)(scope, receive, reply)
        except HTTPException as refusal:
            await JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)(scope, receive, reply)
        except ClientDisconnect:
            pass
        except Exception as error:
            logger.error(detail := f"The server failed with {type(error).__name__}.")
            if status == _HUNG_UP:
                await JSONResponse({"detail": detail}, 500)(scope, receive, reply)
        if route in _QUEUED:
            self._metrics.count_request(route, status, time.perf_counter() - started)

    def _require_key(self, scope: Scope) -> None:
        """Without a key only this machine is served, wherever the app has been bound."""
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        if not self._key:
            if scope.get("client") and not is_loopback(scope["client"][0]):
                raise HTTPException(403, f"Only loopback is served until {wire.KEY_VARIABLE} is set.")
        elif scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode("latin-1"), self._key):
            raise HTTPException(401, "Send the server's key as a bearer token.", {"WWW-Authenticate": "Bearer"})

    async def _queued(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            raise HTTPException(413, _TOO_LARGE)
        # A page of another site can make a browser post a form or plain text here, but not JSON.
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise HTTPException(415, "Send JSON, with the header Content-Type: application/json.")
        if self._accepted >= self._room:
            raise HTTPException(503, "The queue is full.", {"Retry-After": "1"})
        self._accepted += 1
        try:
            await self._until_hung_up(scope, await _body(Request(scope, receive)), receive, send)
        finally:
            self._accepted -= 1

    async def _until_hung_up(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        messages, replying = asyncio.Queue[Message](), asyncio.Event()
        messages.put_nowait({"type": "http.request", "body": body})

        async def reply(message: Message) -> None:
            replying.set()  # a server reports the end of its own reply as a disconnection too
            await send(message)

        work = asyncio.ensure_future(self._app(scope, messages.get, reply))
        hung_up = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([work, hung_up], return_when=asyncio.FIRST_COMPLETED)
            if work.done() or replying.is_set():
                await work
        finally:
            work.cancel()
            hung_up.cancel()


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


async def _body(request: Request) -> bytes:
    """A caller that trickles its body must not keep a place in the queue."""
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for piece in request.stream():
                body += piece
                if len(body) > MAX_BODY_BYTES:
                    raise HTTPException(413, _TOO_LARGE)
    except TimeoutError:
        raise HTTPException(408, f"The body did not arrive within {_BODY_SECONDS} seconds.") from None
    return bytes(body)
