import copy
import pickle
import threading
from concurrent.futures import wait
from functools import partial
from types import SimpleNamespace

import pytest

from rag_attrib.errors import ScoringError
from rag_attrib.models.api.server import MAX_IN_FLIGHT, KeyRefusedError, Server
from rag_attrib.models.logprobs import BadReplyError, PromptTooLongError
from rag_attrib.models.meter import Meter
from rag_attrib.runtime import spawn
from tests.models.api.replay import client, loopback

OVER = "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4097. Given: 5000 `inputs` tokens"


@pytest.mark.parametrize(
    ("status", "body", "error"),
    [
        (400, {"error": {"message": OVER, "type": "invalid_request_error"}}, PromptTooLongError),
        (403, {"error": {"message": OVER, "type": "invalid_request_error"}}, PromptTooLongError),
        (422, {"error": OVER, "error_type": "validation"}, PromptTooLongError),
        (422, {"error": "Input validation error: `inputs` must have less than 4096 tokens."}, PromptTooLongError),
        (403, {"error": "The key is too long."}, KeyRefusedError),
        (422, {"error": "Input validation error: `inputs` cannot be empty"}, BadReplyError),
        (422, {"error": "Input validation error: `top_n_tokens` must be >= 0 and <= 5. Given: 20"}, BadReplyError),
    ],
)
def test_a_validation_error_means_too_long_only_if_it_is_about_length(status, body, error):
    with loopback(lambda *_: (status, body)) as url, pytest.raises(error):
        Server(client(url), "m").post("/completions", Meter(1))


def test_requests_past_the_bound_wait_and_can_be_cancelled():
    arrived, release, stop, meter = threading.Semaphore(0), threading.Event(), threading.Event(), Meter(1000)

    def respond(path, body):
        arrived.release()
        release.wait(30)
        return 200, {}

    with loopback(respond) as url:
        post, held = partial(Server(client(url), "m").post, "/completions", meter), []
        for _ in range(MAX_IN_FLIGHT):
            held.append(spawn(post))
            assert arrived.acquire(timeout=30)
        patient, cancelled = spawn(post), spawn(post, stop)
        assert not wait([patient, cancelled], 0.2).done
        stop.set()
        with pytest.raises(ScoringError, match="cancelled"):
            cancelled.result(30)
        assert meter.calls == MAX_IN_FLIGHT
        release.set()
        assert all(future.result(30) == {} for future in (*held, patient))


def test_a_failed_request_frees_its_slot():
    with loopback(lambda *_: (400, {})) as url:
        post = partial(Server(client(url), "m").post, "/completions", Meter(1000))
        assert all(isinstance(spawn(post).exception(30), BadReplyError) for _ in range(MAX_IN_FLIGHT + 1))


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda server: pickle.loads(pickle.dumps(server))])
def test_a_server_can_be_copied_if_its_client_can(copied):
    server = copied(Server(SimpleNamespace(base_url="http://127.0.0.1:1/v1", post=_echo), "m"))
    assert server.post("/completions", Meter(1), prompt="x") == {"model": "m", "prompt": "x"}


def _echo(path, body, cast_to):
    return body
