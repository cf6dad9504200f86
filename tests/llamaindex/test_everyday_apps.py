"""What ordinary apps do around their LLM, which a gate must neither break nor be fooled by."""

import asyncio

import pytest
from llama_index.core import SQLDatabase, VectorStoreIndex
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.chat_engine import ContextChatEngine
from llama_index.core.query_engine import CitationQueryEngine, NLSQLTableQueryEngine
from llama_index.core.schema import IndexNode, TextNode
from llama_index.core.workflow import Context, Event, StartEvent, StopEvent, Workflow, step
from sqlalchemy import create_engine, text

from rag_attrib.guard.guard import DEFAULT_REFUSAL
from rag_attrib.llamaindex import guard_agent, guard_chat_engine, guard_query_engine, guard_workflow
from tests.facts import BAD, BRIDGE, GOOD, MARKET, QUESTION, SECRET, dump
from tests.llamaindex.parts import Scripted, index, read, run_agent
from tests.llamaindex.test_behaviour import Nodes
from tests.llamaindex.test_evidence import reporting, texts
from tests.llamaindex.test_leaks import sub_question

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
SQL = "SELECT name FROM bridges ORDER BY length DESC LIMIT 1"


class Shown(Event):
    nodes: list


def outcome(workflow, guard):
    async def run():
        handler = guard_workflow(workflow, guard).run(query=QUESTION)
        return await read(handler.stream_events()), await handler

    return asyncio.run(run())


def test_a_sub_answer_does_not_leave_a_workflow_as_a_node(guards):
    class App(Workflow):
        @step
        async def answer(self, ctx: Context, ev: StartEvent) -> StopEvent:
            response = await sub_question(Scripted(reply=BAD), False).aquery(ev.query)
            ctx.write_event_to_stream(Shown(nodes=response.source_nodes))
            return StopEvent(result={"answer": str(response), "sources": response.source_nodes})

    events, result = outcome(App(), guards["refuse"])
    assert result["answer"] == DEFAULT_REFUSAL and SECRET not in dump([events, result])
    assert BRIDGE in [node.text for node in result["sources"]]


def test_a_sub_answer_is_no_evidence_once_the_citation_engine_has_numbered_it(guards):
    inner = IndexNode(text="Town", index_id="town", obj=index().as_query_engine(llm=Scripted(reply=BAD)))
    engine = CitationQueryEngine.from_args(VectorStoreIndex(objects=[inner]), llm=Scripted(reply=BAD))
    response = guard_query_engine(engine, guards["refuse"]).query(QUESTION)
    assert str(response) == DEFAULT_REFUSAL and SECRET not in dump(response)


def test_a_refined_draft_keeps_the_nodes_that_it_was_written_from():
    class App(Workflow):
        @step
        async def answer(self, ev: StartEvent) -> StopEvent:
            draft = ""
            for found in (BRIDGE, MARKET):
                (node,) = await Nodes(lambda _, found=found: TextNode(text=found)).aretrieve(ev.query)
                draft = (await Scripted(reply=GOOD).acomplete(f"{draft}\n{node.text}")).text
            return StopEvent(result=draft)

    guard, verdicts = reporting()
    outcome(App(), guard)
    assert texts(verdicts[-1]) == [BRIDGE, MARKET]


def test_rows_are_read_under_their_query():
    with (database := create_engine("sqlite://")).begin() as connection:
        connection.execute(text("CREATE TABLE bridges AS SELECT 'Karvel' AS name, 310 AS length"))
    llm = Scripted(reply=lambda prompt: "Karvel is the longest." if "SQL Response" in prompt else f"{SQL} /* {BAD} */")
    guard, verdicts = reporting()
    guard_query_engine(NLSQLTableQueryEngine(SQLDatabase(database), llm=llm), guard).query("Which is the longest?")
    rows = verdicts[-1].sources[0]
    assert "Karvel" in rows.text and SQL in rows.header and SECRET not in rows.header


@pytest.mark.parametrize(
    ("reply", "result", "sources"), [(SQL, f"SQL: {{}}\nRows: {BRIDGE}", None), (GOOD, "{}", [BRIDGE])]
)
def test_a_tool_whose_model_retrieved_nothing_keeps_what_is_true(reply, result, sources, guards):
    async def search(input: str) -> str:
        return result.format(await Scripted(reply=reply).acomplete(input))

    agent = guard_agent(FunctionAgent(llm=Scripted(reply=GOOD), tools=[search]), guards["refuse"], sources=sources)
    _, output = asyncio.run(run_agent(agent))
    shown = output.tool_calls[0].tool_output.content
    assert str(output) == f"{GOOD} [1]" and "1932" in shown and "SELECT" not in shown


def test_another_chat_that_began_alike_gets_none_of_a_later_turns_evidence():
    found, (guard, verdicts) = iter([MARKET, BRIDGE, MARKET]), reporting()
    retriever = Nodes(lambda _: TextNode(text=next(found)))
    chat = guard_chat_engine(ContextChatEngine.from_defaults(retriever, llm=Scripted(reply=GOOD)), guard)
    chat.chat("Hello")
    opening = list(chat.chat_history)
    chat.chat(QUESTION)
    chat.chat("Go on", opening)
    assert BRIDGE not in texts(verdicts[-1])


def test_a_turn_that_is_tried_again_after_an_error_keeps_the_chats_evidence():
    found, replies = iter([BRIDGE, MARKET, MARKET]), iter([GOOD, None, GOOD])
    llm, (guard, verdicts) = Scripted(reply=lambda _: next(replies) or 1 / 0), reporting()
    chat = guard_chat_engine(
        ContextChatEngine.from_defaults(Nodes(lambda _: TextNode(text=next(found))), llm=llm), guard
    )
    chat.chat(QUESTION)
    with pytest.raises(ZeroDivisionError):
        chat.chat("Are you sure?")
    chat.chat("Are you sure?")
    assert BRIDGE in texts(verdicts[-1], earlier=True)
