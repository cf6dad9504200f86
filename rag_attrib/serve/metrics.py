"""What /metrics shows. Every label is one of a few fixed words."""

from __future__ import annotations

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from ..core.verdict import Verdict

_BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        ours: dict[str, Any] = {"namespace": "rag_attrib", "registry": self.registry}
        self._requests = Counter("requests", "Requests, by route and HTTP status", ["route", "code"], **ours)
        self._seconds = Histogram("request_seconds", "Time to a reply of 200", ["route"], buckets=_BUCKETS, **ours)
        self.accepted = Gauge("requests_accepted", "Requests that wait or are being checked", **ours)
        self.kept = Gauge("kept_characters", "Characters of sources whose reading is kept", **ours)
        self._verdicts = Counter("verdicts", "Verdicts of /v1/check, by status", ["status"], **ours)
        self._rulings = Counter("judge_requests", "Requests to the server's judge", ["outcome"], **ours)
        self._tokens = Counter("judge_tokens", "Tokens of the server's judge", **ours)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        if status == 200:
            self._seconds.labels(route).observe(seconds)

    def count_verdict(self, verdict: Verdict) -> None:
        self._verdicts.labels(verdict.status.value).inc()
        if verdict.judge_status:
            self._rulings.labels(verdict.judge_status).inc()
            self._tokens.inc(verdict.judge_tokens)
