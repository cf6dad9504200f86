"""Each wrapper once with the real models. All other tests of the adapter judge by shared words."""

import asyncio

import pytest

from rag_attrib.guard.guard import DEFAULT_REFUSAL
from rag_attrib.llamaindex import GroundingEvaluator, guard_agent, guard_chat_engine, guard_query_engine, guard_workflow
from tests.facts import BAD, GOOD, QUESTION, SOURCES
from tests.llamaindex.parts import Scripted, index, run_agent
from tests.llamaindex.test_leaks import AGENTS
from tests.llamaindex.workflows import WORKFLOWS, run_workflow

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

WRAPPERS = {
    "query": lambda llm, guard: guard_query_engine(index().as_query_engine(llm=llm), guard).query(QUESTION),
    "chat": lambda llm, guard: guard_chat_engine(index().as_chat_engine("context", llm), guard).chat(QUESTION),
    "agent": lambda llm, guard: asyncio.run(run_agent(guard_agent(AGENTS["engine_tool"](llm), guard)))[1],
    "workflow": lambda llm, guard: (
        asyncio.run(run_workflow(guard_workflow(WORKFLOWS["tokens"](llm), guard), query=QUESTION))[1].result
    ),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("kind", [pytest.param("guard", marks=pytest.mark.model), "refusing"])
def test_each_wrapper_cites_and_refuses(wrapper, kind, request):
    guard = request.getfixturevalue(kind)
    shown = [str(WRAPPERS[wrapper](Scripted(reply=reply), guard)) for reply in (GOOD, BAD)]
    assert shown == [f"{GOOD} [1]", DEFAULT_REFUSAL]


def test_the_evaluator_with_the_real_models(guard):
    results = [GroundingEvaluator(guard).evaluate(QUESTION, text, SOURCES) for text in (GOOD, BAD)]
    assert [result.passing for result in results] == [True, False]
