"""The default guard under load, in a long chat and over many checks: python -m benchmarks.load DATA

Run it on an idle Linux machine, and each table in a process of its own if the memory matters.
"""

import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from statistics import median

from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from rag_attrib import ArcJsd, Guard
from rag_attrib.langchain import GroundingMiddleware

from .data import by_group, load, read, request
from .metrics import table
from .outputs import arguments
from .speed import check, seconds

TURNS = 20
_numbers = count(1000)


def short() -> dict:
    code = next(_numbers)
    return {"question": "", "answer": f"Its code is {code}.", "sources": [f"Locker {code % 97} has the code {code}."]}


def overtaking(guard: Guard, data: Path, rows: int) -> None:
    """Three short checks arrive during each long one. The long one's time is counted without theirs."""
    hotpot, runs = read(data, "hotpotqa"), []
    for number in range(0, rows, 3):
        long = {**hotpot[number], "sources": [s for row in hotpot[10 * number :][:11] for s in row["sources"]][:100]}
        with ThreadPoolExecutor(1) as pool:
            running, waits = pool.submit(check, guard, long), []
            for _ in range(3):
                time.sleep(0.7)
                waits.append(check(guard, short()))
            assert not running.done()
        runs += [(running.result() - sum(waits), wait, check(guard, short())) for wait in waits]
    line = [len(runs), *(f"{median(column):.2f}" for column in zip(*runs, strict=True))]
    header = ["n", "the long one, s", "a short one meanwhile, s", "a short one alone, s", "of the long one's time"]
    table("During a check of 100 paragraphs", header, [[*line, f"{median(wait / long for long, wait, _ in runs):.3f}"]])


class Scripted(GenericFakeChatModel):
    def bind_tools(self, *_, **__):
        return self


def long_chat(guard: Guard, data: Path, rows: int) -> None:
    """An agent retrieves new chunks in every turn. Turns 2 and 20 get the same in two chats, in swapped places."""
    groups = [group[0] for group in by_group([r for r in load(data, "chat_en") if r["supported"]])]
    runs = []
    for number in range(2):
        turns = groups[:TURNS]
        if number:
            turns[1], turns[-1] = turns[-1], turns[1]
        runs.append(_chat(guard, turns))
    second, last = (sum(times[turn] for times, _ in runs) / 2 for turn in (1, -1))
    line = [f"{second:.2f}", f"{last:.2f}", f"{last / second:.2f}", f"{sum(passed for _, passed in runs)} of 2"]
    table("A long chat", ["turn 2, s", f"turn {TURNS}, s", "ratio", "turn 1's answer passes at the end"], [line])


def _chat(guard: Guard, turns: list[dict]) -> tuple[list[float], bool]:
    @tool(response_format="content_and_artifact")
    def search(turn: int):
        """Search the documents."""
        found = [Document(s["text"], metadata={"title": s["title"]}) for s in turns[turn % len(turns)]["sources"]]
        return "\n\n".join(document.page_content for document in found), found

    replies, verdicts = [], []
    asked = [*enumerate(turns), (len(turns) - 1, turns[0])]  # the last retrieves what doesn't bear on its answer
    for step, (turn, row) in enumerate(asked):
        replies.append(AIMessage("", tool_calls=[{"name": "search", "args": {"turn": turn}, "id": f"call{step}"}]))
        replies.append(AIMessage(row["answer"]))
    middleware = GroundingMiddleware(Guard(guard.scorer, on_verdict=verdicts.append))
    agent = create_agent(
        Scripted(messages=iter(replies)), [search], middleware=[middleware], checkpointer=InMemorySaver()
    )
    config = {"configurable": {"thread_id": "chat"}}
    times = [seconds(lambda row=row: agent.invoke({"messages": [row["question"]]}, config)) for _, row in asked]
    return times[:-1], verdicts[-1].passed


def gigabytes(field: str) -> str:
    return f"{int(re.search(rf'{field}:[^0-9]+([0-9]+)', Path('/proc/self/status').read_text())[1]) * 1024 / 1e9:.2f}"


def memory(guard: Guard, data: Path, _: int) -> None:
    """Every 25th check is a whole row, of three sets in turn. The rest are cut from rows at random."""
    rng, levels = random.Random(0), []
    sets = [load(data, name) for name in ("hotpotqa", "chat_other", "ragtruth_qa")]
    for number in range(1, 1001):
        row = request(rng.choice(sets[number % 3]))
        if number % 25:
            text = rng.choice(row["sources"])["text"][: rng.randint(20, 300)]
            row = {"question": "", "answer": text[: rng.randint(10, 60)], "sources": [text]}
        check(guard, row)
        if number in (100, 250, 500, 750, 1000):
            levels.append((gigabytes("VmRSS"), gigabytes("RssAnon")))
    resident, own = zip(*levels, strict=True)
    lines = [["resident", *resident, gigabytes("VmHWM")], ["without mapped files", *own, ""]]
    table("GB in use over 1,000 checks", ["", "after 100", "250", "500", "750", "1,000", "peak"], lines)


TABLES = {work.__name__: work for work in (memory, overtaking, long_chat)}

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, default=9)
    parser.add_argument("--tables", nargs="+", default=list(TABLES), choices=list(TABLES))
    options = parser.parse_args()
    default = Guard(ArcJsd(options.model))
    default.warm_up()
    check(default, short())
    for name in options.tables:
        TABLES[name](default, options.data, options.rows)
