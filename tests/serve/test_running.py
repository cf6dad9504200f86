"""The command, in a process of its own."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from rag_attrib import Guard, SetupError, cli
from rag_attrib.guard.guard import DEFAULT_REFUSAL
from tests.facts import BAD, GOOD, SOURCES
from tests.models.api.servers import free_port
from tests.scripted import OverlapGuard
from tests.serve.servers import PATIENCE, ROOT, in_process, metric, wait_until

DOCS = (ROOT / "docs" / "production.md").read_text("utf-8")


def block(language, holding):
    return next(code for code in re.findall(rf"```{language}\n(.*?)```", DOCS, re.S) if holding in code)


def run(*command):
    environment = {**os.environ, "no_proxy": "127.0.0.1"}
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=environment, timeout=5 * PATIENCE)
    assert done.returncode == 0, done.stderr
    return done.stdout


def docs_curl(url):
    return run("sh", "-c", block("sh", "curl").replace("http://127.0.0.1:8000", url))


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_docs_curl_call(guard_server):
    assert '"text": "The bridge opened in 1932. [1]"' in docs_curl(guard_server)


@pytest.mark.model
def test_the_installed_command_answers_the_docs_curl_call(tmp_path):
    """RAG_ATTRIB_COMMAND names the `rag-attrib` of another venv, such as one with the wheel."""
    command = os.environ.get("RAG_ATTRIB_COMMAND") or shutil.which("rag-attrib", path=os.path.dirname(sys.executable))
    with in_process(port := free_port(), command=command, cwd=tmp_path):
        assert '"text": "The bridge opened in 1932. [1]"' in docs_curl(f"http://127.0.0.1:{port}")


def test_the_docs_javascript_call_shows_a_verdict_or_the_refusal(guard_server):
    import playwright

    node = os.path.join(os.path.dirname(playwright.__file__), "driver", "node")
    call = f"console.log(await guarded('', {GOOD!r}, {SOURCES!r}))"
    for url, shown in ((guard_server, f"{GOOD} [1]"), (f"http://127.0.0.1:{free_port()}", DEFAULT_REFUSAL)):
        program = block("js", "fetch").replace("http://127.0.0.1:8000", url) + call
        assert run(node, "--input-type=module", "-e", program).strip() == shown


def test_an_app_with_a_remote_guard_never_imports_torch(guard_server):
    program = f"""
import sys
from langchain_core.language_models import FakeListChatModel
from rag_attrib import Guard
from rag_attrib.langchain import guard_chain
guard = Guard(server={guard_server!r})
guard.warm_up()
print("".join(chunk.text for chunk in guard_chain(FakeListChatModel(responses=[{GOOD!r}]), guard, sources={SOURCES!r}).stream("When?")))
print([name for name in ("torch", "transformers", "fastapi") if name in sys.modules])
"""  # noqa: E501
    assert run(sys.executable, "-c", program).splitlines() == [f"{GOOD} [1]", "[]"]


def test_on_sigterm_it_finishes_what_it_has_accepted():
    url = f"http://127.0.0.1:{(port := free_port())}"
    with in_process(port, seconds=0.5) as server, ThreadPoolExecutor() as pool:
        checks = [pool.submit(Guard(server=url).check, answer=GOOD, sources=SOURCES) for _ in range(4)]
        wait_until(lambda: metric(url, "requests_accepted") + metric(url, "requests_total") >= 4)
        server.send_signal(signal.SIGTERM)
        assert [check.result().status for check in checks] == ["grounded"] * 4 and server.wait(PATIENCE) == 0


def test_killed_and_restarted_under_load_nothing_unchecked_goes_out_and_clients_recover():
    port, done, seen = free_port(), threading.Event(), []
    guard = Guard(server=f"http://127.0.0.1:{port}")

    def ask(answer):
        while not done.wait(0.05):
            verdict = guard.check(answer=answer, sources=SOURCES)
            seen.append((answer, verdict.status, verdict.text))

    def comes(*statuses):
        since = len(seen)
        wait_until(lambda: set(statuses) <= {status for _, status, _ in seen[since:]})

    with ThreadPoolExecutor(4) as pool, ExitStack() as stack:
        stack.callback(done.set)
        server = stack.enter_context(in_process(port, seconds=0.05))
        callers = [pool.submit(ask, answer) for answer in (GOOD, BAD) * 2]
        comes("grounded", "ungrounded")
        server.kill()
        comes("error")
        stack.enter_context(in_process(port, seconds=0.05))
        comes("grounded", "ungrounded")
    assert not any(caller.exception() for caller in callers)
    passed = {(answer, status) for answer, status, text in seen if text != DEFAULT_REFUSAL}
    assert passed == {(GOOD, "grounded")}


@pytest.fixture
def command(monkeypatch, capsys):
    guard = OverlapGuard()
    monkeypatch.setattr(cli.serve, "make_guard", lambda *_: guard)
    monkeypatch.setattr(cli.serve, "_log_each_check", lambda: None)
    monkeypatch.delenv("RAG_ATTRIB_API_KEY", raising=False)
    return guard, lambda *flags: (cli.main(["serve", *flags]), capsys.readouterr().err)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "guard.example"])
def test_it_refuses_to_start_beyond_loopback_without_a_key(command, host, monkeypatch):
    monkeypatch.setattr("uvicorn.Server", None)  # so that nothing is bound, whatever goes wrong
    code, said = command[1]("--host", host)
    assert code == 2 and "RAG_ATTRIB_API_KEY" in said


def test_a_port_in_use_or_models_that_do_not_load_end_it_with_the_cause(command):
    guard, serve = command
    with socket.create_server(("127.0.0.1", 0)) as taken:
        code, said = serve("--port", str(taken.getsockname()[1]))
    assert code == 2 and "another --port" in said

    def fail():
        raise SetupError("No such model.")

    guard.warm_up = fail
    code, said = serve("--port", "0")
    assert code == 2 and "rag-attrib: No such model." in said


def test_a_missing_extra_is_named():
    program = "import sys; sys.modules['fastapi'] = None; from rag_attrib.cli import main; main(['serve'])"
    assert "rag-attrib[serve]" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
