"""Every order here is forced with events. `SOON` only keeps a broken run from hanging."""

import _thread
import asyncio
import gc
import os
import queue
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import wait
from contextvars import Context
from functools import partial
from types import SimpleNamespace

import pytest

from rag_attrib import Guard
from rag_attrib.core.entailment import Entailment
from rag_attrib.errors import DeadlineError, ScoringError
from rag_attrib.guard.streaming import AnswerStream
from rag_attrib.runtime import (
    caller_loop,
    checkpoint,
    giving_way,
    model_thread,
    off_loop,
    resolved,
    sized,
    spawn,
    stopped_by,
    turns,
)
from rag_attrib.runtime.queue import ModelThread, Turns
from rag_attrib.runtime.threads import _starter
from tests.scripted import NoScorer, OverlapScorer

SOON = 30
LONG = 10**6


class Local(NoScorer):
    """Runs `work(answer)` on the model thread."""

    local = True

    def __init__(self, work=lambda answer: None):
        self._work = work

    def score(self, request):
        model_thread.submit(giving_way()(partial(self._work, request.draft))).result()
        return super().score(request)


class Judged(Guard):
    """Scores, and finds no claims."""

    def assess(self, request):
        return self.scorer.score(request), [None] * len(request.answer.segments)


def check(guard, answer="It is open.", size=1):
    return guard.check(answer=answer, sources=["It is open. " * size])


def once(condition):
    ends = time.monotonic() + SOON
    while not condition():
        assert time.monotonic() < ends
        time.sleep(0.001)


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()
    once(lambda: not turns._working)
    assert model_thread.finish(SOON)


@pytest.fixture
def jammed(release):
    """Two checks have the turns, and one of them the model thread, until `release` is set."""
    guard = Judged(Local(lambda answer: release.wait()))
    for _ in range(2):
        spawn(partial(check, guard))
    once(lambda: len(turns._working) == 2 and model_thread._running)


def test_a_short_check_overtakes_long_ones(release):
    def work(answer):
        while answer == "Long." and not release.wait(0.001):
            checkpoint()

    guard = Judged(Local(work))
    long = [spawn(partial(check, guard, "Long.", 1000)) for _ in range(3)]
    once(lambda: turns._waiting and model_thread._running)
    assert spawn(partial(check, guard)).result(SOON).passed
    assert not any(future.done() for future in long)
    release.set()
    assert all(future.result(SOON).passed for future in long)


def test_equal_work_goes_in_order_and_doesnt_overtake(release):
    order = []

    @giving_way()
    def work(number):
        release.wait()
        checkpoint()
        order.append(number)

    futures = []
    for number in range(20):
        with sized(100):
            futures.append(model_thread.submit(partial(work, number)))
    release.set()
    wait(futures, SOON)
    assert order == list(range(20))


def test_equal_checks_get_their_turns_in_order():
    own, entered, leave = Turns(), queue.Queue(), threading.Semaphore(0)

    def work(number):
        with sized(100), own.turn():
            entered.put(number)
            leave.acquire()

    order = []
    for number in range(8):
        spawn(partial(work, number))
        once(lambda count=number + 1: len(own._working) + len(own._waiting) == count)
    assert {entered.get(timeout=SOON), entered.get(timeout=SOON)} == {0, 1}
    for _ in range(6):
        leave.release()
        order.append(entered.get(timeout=SOON))
    leave.release(2)
    assert order == [2, 3, 4, 5, 6, 7]


def test_a_deadline_holds_however_many_wait_and_none_stays_behind(jammed):
    started = []
    guard = Judged(Local(started.append), deadline=0.05)
    verdicts = [future.result(SOON) for future in [spawn(partial(check, guard)) for _ in range(100)]]
    assert all(verdict.status == "error" and "deadline" in verdict.reason for verdict in verdicts)
    once(lambda: sum(thread.name == "rag-attrib" for thread in threading.enumerate()) < 20)
    once(lambda: not turns._waiting)
    assert not started


class Line:
    """Named checks in the queue, on a clock that moves only when it is told to. An hour keeps them from timing out."""

    def __init__(self):
        self.hours, self._checks = 1.0, {}

    def monotonic(self):
        return self.hours * 3600

    def come(self, name, size=1000, deadline=None):
        def work():
            with sized(size, deadline and (self.hours + deadline) * 3600), turns.turn():
                leave.wait()

        before, leave = {*turns._working, *turns._waiting}, threading.Event()
        future = spawn(work)
        once(lambda: len(turns._working) + len(turns._waiting) > len(before))
        (ticket,) = {*turns._working, *turns._waiting} - before
        self._checks[name] = ticket, leave, future

    def go(self, name):
        _, leave, future = self._checks.pop(name)
        leave.set()
        future.result(SOON)

    @property
    def working(self):
        """In the order in which the model thread takes their jobs."""
        names = {ticket: name for name, (ticket, _, _) in self._checks.items()}
        return [names[ticket] for ticket in sorted(turns._working, key=lambda ticket: ticket.place.due)]

    def clear(self):
        for _, leave, _ in self._checks.values():
            leave.set()
        assert not wait([future for _, _, future in self._checks.values()], SOON).not_done


@pytest.fixture
def line(monkeypatch):
    """One where a check has just taken an hour."""
    once(lambda: not turns._working)
    monkeypatch.setattr("rag_attrib.runtime.queue.time", own := Line())
    monkeypatch.setattr(turns, "_slowest", 0.0)
    with turns.turn():
        own.hours += 1
    yield own
    own.clear()


def test_a_check_begins_beside_another_only_with_time_to_spare(line):
    line.come("first")
    line.come("hurried", deadline=2)
    line.come("unhurried", deadline=10)
    assert line.working == ["first"]
    line.go("first")
    assert line.working == ["hurried", "unhurried"]


def test_only_a_much_shorter_check_interrupts_one_that_has_begun(line):
    line.come("long", 4000)
    line.come("half", 2000)
    line.come("third", 1400)
    assert line.working == ["long", "half"]
    line.come("short", 100, deadline=2)
    assert line.working == ["short", "long", "half"]


def test_a_long_check_that_is_due_is_overtaken_no_more(line):
    line.come("long", 4000)
    line.hours += 1
    line.come("short", 100, deadline=2)
    assert line.working == ["long"]


def test_stale_checks_go_last_and_of_those_the_one_with_the_most_time_first(line):
    for name in ("running", "oldest", "old", "fresh", "newest"):
        line.come(name, deadline=2)
        line.hours += 0.2
    order = []
    assert turns.overloaded
    while line.working:
        order += line.working
        line.go(order[-1])
    assert order == ["running", "fresh", "newest", "old", "oldest"] and not turns.overloaded


def test_a_stale_check_interrupts_none(line):
    line.come("running", 100, deadline=2)
    line.come("stale", 100, deadline=2)
    line.hours += 1
    line.come("long", deadline=2)
    line.go("running")
    assert line.working == ["long"]


def test_an_api_scorer_takes_a_turn_for_the_verifier_alone(line):
    class Api(OverlapScorer):
        def score(self, request):
            scored.set()
            return super().score(request)

    scored, read = threading.Event(), []
    verifier = SimpleNamespace(read=lambda statement: read.append(statement) or Entailment(-9, -9, -9, 0))
    for name in ("first", "second"):
        line.come(name, size=0)
    future = spawn(partial(check, Guard(Api(), verifier=verifier)))
    once(lambda: turns._waiting)
    assert scored.is_set() and not read
    line.go("first")
    assert future.result(SOON).passed and read


@pytest.mark.parametrize("policy", ["refuse", "trim"])
def test_under_overload_a_stream_is_read_only_when_it_is_whole(line, policy):
    read, draft = [], "It is open. It is free. It is near. "
    stream = AnswerStream(Judged(Local(read.append), on_ungrounded=policy), sources=["It is open."], reasoning=False)
    for name in ("running", "waiting"):
        line.come(name, deadline=2)
    line.hours += 1
    assert spawn(partial(stream.feed, draft)).result(SOON) == ""
    line.clear()
    assert stream.close() == draft and read == [draft]


def test_a_turn_that_comes_too_late_raises(jammed):
    with pytest.raises(DeadlineError), sized(LONG, time.monotonic()), turns.turn():
        pass


def test_limits_are_checked_before_queueing(jammed):
    verdict = spawn(partial(check, Judged(Local()), size=100_000)).result(SOON)
    assert verdict.status == "error" and "limit" in verdict.reason


def test_hung_api_calls_starve_no_other_guard(release):
    hanging = threading.Semaphore(0)

    class Hung(NoScorer):
        def score(self, request):
            hanging.release()
            release.wait()
            return super().score(request)

    async def both():
        request, stuck = {"answer": "It is open.", "sources": ["It is open."]}, Judged(Hung())
        tasks = [asyncio.create_task(stuck.acheck(**request)) for _ in range(100)]
        assert await asyncio.to_thread(lambda: all(hanging.acquire(timeout=SOON) for _ in tasks))
        return [await asyncio.wait_for(Judged(s).acheck(**request), SOON) for s in (Local(), NoScorer())]

    assert all(verdict.passed for verdict in asyncio.run(both()))


def test_work_that_was_stopped_while_it_waited_never_starts(release):
    stop, started = threading.Event(), []
    model_thread.submit(release.wait)
    future = model_thread.submit(partial(started.append, 1), stop)
    stop.set()
    release.set()
    assert isinstance(future.exception(SOON), ScoringError) and not started


def test_work_that_overtakes_is_not_stopped_with_the_work_that_it_interrupts():
    stop, inner = threading.Event(), []

    @giving_way()
    def long():
        inner.append(Context().run(model_thread.submit, short))
        checkpoint()

    def short():
        stop.set()
        checkpoint()
        return "done"

    with sized(LONG):
        assert isinstance(model_thread.submit(long, stop).exception(SOON), ScoringError)
    assert inner[0].result(SOON) == "done"


def test_a_thread_that_a_pass_starts_runs_no_model_work():
    @giving_way()
    def long():
        with sized(0):
            short = model_thread.submit(lambda: threading.current_thread().name)
        spawn(checkpoint).result()
        return short

    with sized(LONG):
        assert model_thread.submit(long).result(SOON).result(SOON) == "rag-attrib-model"


def test_a_stopped_pass_frees_what_it_held_without_the_collector():
    stop, held = threading.Event(), []

    def work():
        tensor = threading.Event()
        held.append(weakref.ref(tensor))
        stop.set()
        checkpoint()

    gc.disable()
    try:
        assert model_thread.submit(work, stop).exception(SOON)
        assert model_thread.finish(SOON) and held[0]() is None
    finally:
        gc.enable()


def refuse(*_):
    raise RuntimeError("can't start new thread")


def no_threads(patch):
    once(lambda: not _starter._starting)
    patch.setattr(_thread, "start_new_thread", refuse)


def test_the_last_thread_to_be_had_does_all_the_jobs(monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert [future.result(SOON) for future in [spawn(partial(int, n)) for n in range(5)]] == list(range(5))


def test_the_model_thread_is_started_again_after_a_failure_to_start(monkeypatch):
    own = ModelThread()

    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        no_threads(patch)
        own.submit(int)
    assert own.submit(int).result(SOON) == 0


def test_an_event_loop_doesnt_wait_for_threads_to_start_and_the_deadline_counts_from_the_call(monkeypatch, release):
    start, guard, started = threading.Thread.start, Judged(Local(), deadline=0.01), []

    def slowly(thread):
        assert release.wait(SOON)
        started.append(start(thread))

    async def crowd():
        tasks = [asyncio.create_task(guard.acheck(answer="It is open.", sources=["It is."])) for _ in range(20)]
        await asyncio.sleep(0)  # every call is made, however slowly, before the pause begins
        await asyncio.sleep(0.02)
        assert not started
        release.set()
        return await asyncio.gather(*tasks)

    monkeypatch.setattr(threading.Thread, "start", slowly)
    assert all("deadline" in verdict.reason for verdict in asyncio.run(crowd()))


def test_a_thread_that_cannot_start_is_an_error_for_that_call_alone(monkeypatch):
    async def call():
        return await asyncio.wait_for(off_loop(lambda _: "done"), SOON)

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="can't start"):
        no_threads(patch)
        asyncio.run(call())
    assert asyncio.run(call()) == "done"


def test_a_coroutine_of_the_users_runs_on_their_loop_and_may_block_it():
    async def theirs():
        return asyncio.get_running_loop(), caller_loop.get()

    async def app():
        assert await off_loop(lambda stop: resolved(theirs())) == (asyncio.get_running_loop(), None)

    asyncio.run(app())


@pytest.mark.parametrize("on_a_loop", [False, True])
def test_a_coroutine_of_the_users_is_cancelled_with_its_check(on_a_loop):
    stop, cancelled = threading.Event(), threading.Event()

    async def theirs():
        stop.set()
        try:
            await asyncio.sleep(4 * SOON)
        except asyncio.CancelledError:
            cancelled.set()
            raise

    def work(_=None):
        with stopped_by(stop), pytest.raises(ScoringError):
            resolved(theirs())
        return cancelled.wait(SOON)

    assert asyncio.run(off_loop(work)) if on_a_loop else work()


def ends_well(program):
    start = "import os, threading\nfrom rag_attrib.runtime import *\nbegun = threading.Event()\n"
    done = subprocess.run([sys.executable, "-c", start + program], capture_output=True, text=True, timeout=4 * SOON)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_hung_call_doesnt_block_the_exit():
    assert ends_well("spawn(lambda: (begun.set(), threading.Event().wait())); begun.wait(); print('end')") == "end\n"


def test_an_exit_during_a_pass_stops_it_and_doesnt_abort():
    program = """
import torch
def work():
    rows = torch.eye(300)
    try:
        while True:
            begun.set()
            rows = rows @ rows
            checkpoint()
    finally:
        print("stopped")
spawn(lambda: model_thread.submit(work).result())
begun.wait()
model_thread.submit(lambda: print("started"))
"""
    assert ends_well(program) == "stopped\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_gets_a_queue_of_its_own():
    program = """
release = threading.Event()
model_thread.submit(lambda: (begun.set(), release.wait()))
begun.wait()
with turns.turn(), turns.turn():
    child = os.fork()
if not child:
    with turns.turn():
        os._exit(model_thread.submit(lambda: 7).result(30))
print(os.waitstatus_to_exitcode(os.wait()[1]))
release.set()
"""
    assert ends_well(program) == "7\n"
