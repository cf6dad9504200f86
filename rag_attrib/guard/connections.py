"""POST to one server, on kept connections, and hang up the moment that nobody waits.

This is `http.client`, since the blocking HTTP libraries can't end a request from another thread, and the async ones
need an event loop, which doesn't mix with gevent. It follows no redirect, and uses no proxy from the environment.
"""

from __future__ import annotations

import os
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, partial
from http.client import HTTPConnection, HTTPMessage, HTTPSConnection
from typing import NamedTuple
from urllib.parse import urlsplit

from ..errors import ScoringError
from ..runtime import checkpoint, has_ended, spawn

CONNECT_SECONDS = 5.0
_IDLE_SECONDS = 30  # a firewall may forget an older connection without a word
_MOST_IDLE = 32
_LARGEST_REPLY = 2**28


class Reply(NamedTuple):
    status: int
    headers: HTTPMessage
    body: bytes


class UnreachableError(OSError):
    """No connection could be made."""


def post(url: str, body: bytes, headers: Mapping[str, bytes], seconds: float) -> Reply:
    """Raises `TimeoutError` after `seconds`, and else the errors of `http.client`."""
    parts, given_up = urlsplit(url), threading.Event()
    idle = _idle(os.getpid(), parts.scheme, parts.netloc)
    connection = _recent(idle) or (
        HTTPSConnection(parts.netloc, timeout=CONNECT_SECONDS, context=_trusted())
        if parts.scheme == "https"
        else HTTPConnection(parts.netloc, timeout=CONNECT_SECONDS)
    )
    future = spawn(partial(_exchange, connection, parts.path, body, headers, seconds), given_up)
    try:
        if not has_ended(future, time.monotonic() + seconds):
            raise TimeoutError
        reply = future.result()
    except BaseException:
        given_up.set()
        if opened := connection.sock:
            with suppress(OSError):
                opened.shutdown(socket.SHUT_RDWR)  # unlike closing it, this wakes the thread that reads
        future.add_done_callback(lambda _: connection.close())
        raise
    if len(idle) < _MOST_IDLE:
        idle.append((time.monotonic(), connection))
    else:
        connection.close()
    return reply


@cache
def _idle(pid: int, scheme: str, host: str) -> deque[tuple[float, HTTPConnection]]:
    """A forked process needs connections of its own."""
    return deque()


def _recent(idle: deque[tuple[float, HTTPConnection]]) -> HTTPConnection | None:
    with suppress(IndexError):
        while True:
            since, connection = idle.pop()
            if time.monotonic() - since < _IDLE_SECONDS:
                return connection
            connection.close()
    return None


@cache
def _trusted() -> ssl.SSLContext:
    return ssl.create_default_context()


def _exchange(
    connection: HTTPConnection, path: str, body: bytes, headers: Mapping[str, bytes], seconds: float
) -> Reply:
    if connection.sock:
        with suppress(ConnectionError, ssl.SSLError):  # the server may have closed it since, or been restarted
            return _send(connection, path, body, headers, seconds)
        connection.close()
    checkpoint()
    try:
        connection.connect()
    except OSError as error:
        raise UnreachableError(type(error).__name__) from None
    return _send(connection, path, body, headers, seconds)


def _send(connection: HTTPConnection, path: str, body: bytes, headers: Mapping[str, bytes], seconds: float) -> Reply:
    checkpoint()
    connection.sock.settimeout(seconds)
    connection.request("POST", path, body, headers)
    with connection.getresponse() as reply:
        content = bytearray()
        while piece := reply.read1(2**20):
            checkpoint()
            content += piece
            if len(content) > _LARGEST_REPLY:
                raise ScoringError(f"The server's reply is over {_LARGEST_REPLY:,} bytes.")
    return Reply(reply.status, reply.headers, bytes(content))
