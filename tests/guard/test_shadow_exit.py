import subprocess
import sys
from pathlib import Path

START = """
import logging, threading, time
from concurrent.futures import ThreadPoolExecutor
from rag_attrib.guard import shadow
from rag_attrib.runtime import checkpoint
from tests.scripted import ScriptedGuard
logging.basicConfig(format="%(levelname)s %(message)s")
guard = ScriptedGuard("shadow", on_verdict=lambda verdict: print(verdict.status, flush=True))
assess = guard.assess
def send(count):
    for _ in range(count):
        guard.check(answer="Red one.", sources=["First."])
"""


def at_exit(program):
    done = subprocess.run(
        [sys.executable, "-c", START + program], capture_output=True, text=True, cwd=Path(__file__).parents[2]
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split(), done.stderr.splitlines()


def test_waiting_checks_are_finished_at_exit_even_if_they_need_a_thread_pool():
    program = """
guard.assess = lambda request: ThreadPoolExecutor().submit(time.sleep, 0.1).result() or assess(request)
send(4)
"""
    assert at_exit(program) == (["grounded"] * 4, [])


def test_so_are_those_that_come_after_the_main_thread_has_ended():
    program = """
guard.assess = lambda request: time.sleep(0.1) or assess(request)
threading.Thread(target=lambda: (threading.main_thread().join(), send(3))).start()
"""
    assert at_exit(program) == (["grounded"] * 3, [])


def test_those_that_take_too_long_are_counted_in_one_line_and_get_no_verdict():
    program = """
shadow._exit_seconds = 0.3
def endless(request):
    while True:
        checkpoint()
        time.sleep(0.01)
guard.assess = endless
send(5)
threading.Thread(target=lambda: (threading.main_thread().join(), time.sleep(0.5))).start()
"""
    verdicts, logged = at_exit(program)
    assert not verdicts and len(logged) == 1 and logged[0].startswith("WARNING") and "5 shadow checks" in logged[0]
