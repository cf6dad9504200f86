"""Under gevent's patching, as in a gunicorn worker of that class. Each case needs a process of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

PATCH = "from gevent import monkey; monkey.patch_all()"
LOAD = """
from rag_attrib import Guard, SetupError
from tests.scripted import SOURCES, ScriptedGuard
"""
CASES = """
import time

def refused(attempt):
    try:
        attempt()
    except SetupError as error:
        return "gevent" in str(error) and "Guard(server=...)" in str(error)

assert refused(lambda: Guard(deadline=5)) and refused(lambda: Guard(on_ungrounded="shadow"))
assert all(refused(lambda: guard.check(answer="It is first.", sources=SOURCES)) for guard in preloaded)
assert ScriptedGuard().check(answer="It is first.", sources=SOURCES).passed

class Waiting(ScriptedGuard):
    "As one does whose models run elsewhere."
    def assess(self, request):
        time.sleep(float(request.question))
        return super().assess(request)

late = Waiting(gate="jsd", deadline=0.05).check(question="600", answer="It is first.", sources=SOURCES)
assert "deadline" in late.reason
verdicts = []
shadow = Waiting("shadow", gate="jsd", on_verdict=verdicts.append)
shadow.check(question="0.05", answer="It is first.", sources=SOURCES)
assert not verdicts and shadow.drain(60) and verdicts[0].passed
"""
ORDERS = {
    "patched first": [PATCH, LOAD, "preloaded = []"],
    "preloaded": [LOAD, "preloaded = [ScriptedGuard(deadline=60), ScriptedGuard('shadow')]", PATCH],
}


@pytest.mark.parametrize("order", ORDERS)
def test_deadlines_and_shadow_work_or_raise_at_once(order):
    command = [sys.executable, "-c", "\n".join([*ORDERS[order], CASES])]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
