"""The models of `Guard(server=...)`, which run in `rag-attrib serve`."""

from __future__ import annotations

import json
import os
import uuid
from contextvars import Context
from functools import partial
from http.client import HTTPException
from typing import Any
from urllib.parse import urlsplit

from ..core.attribution import Attribution
from ..core.request import Request
from ..core.sources import Sources
from ..errors import ScoringError, SetupError
from ..gate.calibration import Calibration, gate_digest
from ..runtime import spawn
from ..scorers.base import Scorer
from . import wire
from .connections import CONNECT_SECONDS, Reply, UnreachableError, post


class Remote(Scorer):
    """It takes on the name and the ways of the server's scorer with each reply.

    `threshold` is None where the server's holds. After `seconds` a request is given up.
    """

    method = model_name = "remote"
    incremental = leaves_one_out = True

    def __init__(
        self, url: object, gate: str, threshold: float | None, calibration: Calibration | None, seconds: float | None
    ) -> None:
        self.url, self._gate, self._calibration = _checked(url), gate, calibration
        self._threshold = calibration.threshold if calibration and threshold is None else threshold
        self._seconds = seconds or wire.LONGEST_WAIT

    def score(self, request: Request) -> Attribution:
        if (attribution := self.assess(request).attribution) is None:
            raise ScoringError("There is nothing to score: no sources, or no claim.")
        return attribution

    def prepare(self, sources: Sources) -> None:
        """Whatever fails here, the check meets again."""
        body = {"sources": wire.write_sources(sources)}
        spawn(partial(self._post, "/v1/prepare", body, CONNECT_SECONDS), context=Context())

    def assess(self, request: Request) -> wire.Assessment:
        asked = {"id": uuid.uuid4().hex, "threshold": self._threshold, "seconds": self._seconds}
        body = self._post("/v1/assess", wire.write_request(request) | asked, self._seconds)
        assessment = wire.read_assessment(body, request, str(asked["id"]))
        setup = assessment.setup
        if setup.gate != self._gate:
            raise SetupError(
                f"The server's gate is {setup.gate!r}, and this guard's {self._gate!r}. Give both the same."
            )
        if setup.gate_digest != gate_digest(self._gate):
            raise ScoringError("The guard's server has another version of the gate. Install one release on both.")
        if self._calibration:
            self._calibration.check_fits(setup.method, setup.model, setup.gate)
        if self._calibration and assessment.attribution:
            self._calibration.check_signal(assessment.attribution)
        self.method, self.model_name, self.incremental = setup.method, setup.model, setup.incremental
        return assessment

    def _post(self, path: str, body: dict[str, Any], seconds: float) -> bytes:
        """Once this work is stopped it hangs up, which cancels the server's."""
        headers = {"content-type": b"application/json"}
        if key := api_key():
            headers["authorization"] = f"Bearer {key}".encode()
        try:
            reply = post(self.url + path, wire.encode(body), headers, seconds)
        except UnreachableError as error:
            raise ScoringError(f"The guard's server at {self.url} could not be reached ({error}).") from None
        except TimeoutError:
            raise ScoringError(f"The guard's server did not reply within {seconds:g} seconds.") from None
        except (OSError, HTTPException) as error:
            raise ScoringError(f"The connection to the guard's server broke ({type(error).__name__}).") from None
        if reply.status != 200 or reply.headers.get(wire.FORMAT_HEADER) != wire.FORMAT:
            raise _failure(reply)
        return reply.body


def api_key() -> str:
    if not (key := os.environ.get(wire.KEY_VARIABLE, "").strip()).isprintable():
        raise SetupError(f"{wire.KEY_VARIABLE} must be one line of printable characters.")
    return key


def _checked(url: object) -> str:
    try:
        parts = urlsplit(url if isinstance(url, str) else "")
        plain = parts.port != 0 and not (parts.query or parts.fragment or "@" in parts.netloc)
        if parts.scheme in ("http", "https") and parts.hostname and plain:
            return parts.geturl().rstrip("/")
    except ValueError:
        pass
    raise SetupError(f"server must be a URL such as http://127.0.0.1:8000. A key goes in {wire.KEY_VARIABLE}.")


def _failure(reply: Reply) -> Exception:
    """Only our own server's message is passed on. Another's may repeat the request."""
    status, version = reply.status, reply.headers.get(wire.FORMAT_HEADER)
    if version is None:
        return ScoringError(f"Something other than the guard's server answered, with HTTP {status}.")
    if version != wire.FORMAT:
        return ScoringError(f"The guard's server has format {version[:8]!r}, not {wire.FORMAT!r}. Install one release.")
    if status in (401, 403):
        return SetupError(f"The guard's server wants a key (HTTP {status}). Give both the same {wire.KEY_VARIABLE}.")
    if status == 404:
        return SetupError("server= must be the server's root, such as http://127.0.0.1:8000, without /v1.")
    try:
        detail = str(json.loads(reply.body)["detail"])[:500]
    except (ValueError, LookupError, TypeError):
        detail = ""
    return ScoringError(f"The guard's server answered HTTP {status}. {detail}".strip())
