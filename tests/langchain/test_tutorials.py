"""Apps in the shapes that LangChain's and LangGraph's RAG tutorials teach, each with the one line added."""

from typing import TypedDict
from uuid import uuid4

import pytest
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import before_model, dynamic_prompt
from langchain_core.documents import Document
from langchain_core.messages import AIMessageChunk, HumanMessage, SystemMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import create_retriever_tool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from rag_attrib.guard.guard import DEFAULT_REFUSAL
from rag_attrib.langchain import GroundingMiddleware, guard_model
from tests.facts import BAD, QUESTION, SECRET, dump
from tests.langchain.parts import FEEDBACK, QUOTE, Scripted, joined, retriever, store

RULES = "You answer questions about a town. Say so if the context doesn't tell, and be brief."
TEMPLATE = RULES + "\nQuestion: {question} \nContext: {context}"
REWRITTEN = "Which year saw the first traffic on that bridge?"


@tool(response_format="content_and_artifact")
def look_up(query: str) -> tuple:
    """Find passages."""
    found = store().similarity_search(query, k=2)
    return "\n\n".join(f"Source: {d.metadata}\nContent: {d.page_content}" for d in found), found


def _agent(model, guard, tools=(), before=(), **options):
    middleware = [*before, GroundingMiddleware(guard)]
    return create_agent(model, list(tools), middleware=middleware, checkpointer=InMemorySaver(), **options)


def retrieval_agent(model, guard):
    return _agent(model, guard, [look_up], system_prompt=RULES)


def prompted(model, guard):
    @dynamic_prompt
    def with_context(request):
        return f"{RULES}\n\n{joined(retriever().invoke(request.state['messages'][-1].text))}"

    return _agent(model, guard, before=[with_context])


class WithContext(AgentState):
    context: list[Document]


def documents_in_the_turn(model, guard):
    @before_model(state_schema=WithContext)
    def retrieve(state, runtime):
        turn = state["messages"][-1]
        found = store().similarity_search(turn.text)
        whole = f"{turn.text}\n\nAnswer from this context:\n{joined(found)}"
        return {"messages": [turn.model_copy(update={"content": whole})], "context": found}

    return _agent(model, guard, before=[retrieve])


class Asked(TypedDict):
    question: str
    context: list[Document]
    answer: str


def retrieve_and_generate(model, guard):
    model, prompt = guard_model(model, guard), ChatPromptTemplate.from_template(TEMPLATE)

    def retrieve(state):
        return {"context": store().similarity_search(state["question"])}

    def generate(state):
        messages = prompt.invoke({"question": state["question"], "context": joined(state["context"])})
        return {"answer": model.invoke(messages).content}

    return StateGraph(Asked).add_sequence([retrieve, generate]).add_edge(START, "retrieve").compile(InMemorySaver())


def _tool_graph(model, search, generate):
    graph = StateGraph(MessagesState).add_node("tools", ToolNode([search])).add_node(generate)
    graph.add_node("ask", lambda state: {"messages": [model.bind_tools([search]).invoke(state["messages"])]})
    return graph.add_edge(START, "ask").add_conditional_edges("ask", tools_condition).add_edge("generate", END)


def conversational(model, guard):
    model = guard_model(model, guard)

    def generate(state):
        chat = [m for m in state["messages"] if m.type == "human" or (m.type == "ai" and not m.tool_calls)]
        return {"messages": [model.invoke([SystemMessage(f"{RULES}\n\n{state['messages'][-1].content}"), *chat])]}

    return _tool_graph(model, look_up, generate).add_edge("tools", "generate").compile(InMemorySaver())


def graded(model, guard, grades=("yes",)):
    model, grades = guard_model(model, guard), iter(grades)

    def grade(state):
        asked = f"Is this relevant?\n{state['messages'][-1].content}\n{state['messages'][0].content}"
        return "generate" if Scripted(reply=next(grades, "yes")).invoke(asked).text == "yes" else "rewrite"

    def rewrite(state):
        return {"messages": [HumanMessage(Scripted(reply=REWRITTEN).invoke(state["messages"][0].content).content)]}

    def generate(state):
        prompt = TEMPLATE.format(question=state["messages"][0].content, context=state["messages"][-1].content)
        return {"messages": [model.invoke([{"role": "user", "content": prompt}])]}

    graph = _tool_graph(model, create_retriever_tool(retriever(), "search", "Search."), generate).add_node(rewrite)
    return graph.add_conditional_edges("tools", grade).add_edge("rewrite", "ask").compile(InMemorySaver())


def rewritten(model, guard):
    return graded(model, guard, grades=["no"])


TUTORIALS = [retrieval_agent, prompted, documents_in_the_turn, retrieve_and_generate, conversational, graded, rewritten]
OUTCOMES = [
    ("refuse", QUOTE, f"{QUOTE} [1]"),
    ("refuse", BAD, DEFAULT_REFUSAL),
    ("repair", BAD, f"{QUOTE} [1]"),
    ("flag", QUOTE, QUOTE),
]


class Searching(Scripted):
    """With a tool, it searches anew for each of the user's turns."""

    def _chunks(self, messages):
        if self.tool and messages[-1].type == "human" and FEEDBACK not in messages[-1].text:
            call = {"name": self.tool, "args": '{"query": "bridge"}', "id": str(uuid4()), "index": 0}
            return [AIMessageChunk("", tool_call_chunks=[call])]
        return Scripted._chunks(self.model_copy(update={"tool": None}), messages)


@pytest.mark.parametrize(("policy", "reply", "shown"), OUTCOMES)
@pytest.mark.parametrize("tutorial", TUTORIALS)
def test_two_turns_are_judged_by_their_documents_and_the_users_own_question(tutorial, policy, reply, shown, seeing):
    guard, thread = seeing(policy), {"configurable": {"thread_id": "t"}}
    app = tutorial(Searching(reply=reply, mended=QUOTE), guard)
    for question in (QUESTION, "And who designed it?"):
        given = {"question": question} if tutorial is retrieve_and_generate else {"messages": [("user", question)]}
        streamed = list(app.stream(given, thread, stream_mode=["messages", "updates", "values"]))
        state, verdict = app.get_state(thread).values, guard.seen[-1]
        assert (state.get("answer") or state["messages"][-1].text) == shown
        assert SECRET not in dump([streamed, list(app.get_state_history(thread))])
        assert [reference.title for reference in verdict.references] == (["Bridge"] if verdict.passed else [])
        assert verdict.question.startswith((QUESTION, question)) and "Marrow" not in verdict.question
