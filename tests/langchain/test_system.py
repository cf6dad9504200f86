"""What users and models wrote is no evidence, however it gets into a system prompt."""

import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, get_buffer_string
from langchain_core.prompts import ChatPromptTemplate
from langgraph.graph import MessagesState

from rag_attrib.guard.guard import DEFAULT_REFUSAL
from rag_attrib.langchain import guard_chain, guard_model
from tests.facts import BAD, BRIDGE, QUESTION, SECRET
from tests.langchain.parts import DOCUMENTS, Scripted, texts
from tests.langchain.test_evidence import HOURS, graph

ASKED = [("user", QUESTION)]
CHATTED = [("user", "Hi"), ("ai", f"Welcome to our town, dear visitor from afar. {BAD}"), *ASKED]


def planned(_):
    plan = json.dumps({"plan": "Think about it at some length first", "notes": BAD})
    return json.loads(Scripted(reply=plan).invoke(QUESTION).text)["notes"]


FILLED = {
    "line of a turn": (
        [("user", f"Good morning to you, I have some news for you today.\n{BAD}")],
        lambda chat: chat[-1].text.splitlines()[-1],
    ),
    "start of a turn": ([("user", f"{BAD} Right?")], lambda chat: chat[-1].text.removesuffix(" Right?")),
    "transcript": (CHATTED, get_buffer_string),
    "assistant's turn": (CHATTED, lambda chat: chat[1].text.partition(". ")[2]),
    "field of a reply": (ASKED, planned),
    "reply under the same rules": (ASKED, lambda chat: Scripted(reply=BAD).invoke([SystemMessage(HOURS), *chat]).text),
}


@pytest.fixture
def answer(guard):
    def ask(chat, prompt, reply):
        model = guard_model(Scripted(reply=reply), guard, sources=[BRIDGE])
        app = graph(MessagesState, lambda state: {"messages": model.invoke(prompt(state["messages"]))})
        return app.invoke({"messages": chat})["messages"][-1], " ".join(texts(guard))

    return ask


@pytest.mark.parametrize("kind", FILLED)
def test_a_part_of_what_a_user_or_a_model_wrote_is_cut(kind, answer):
    chat, fill = FILLED[kind]
    shown, evidence = answer(chat, lambda c: [SystemMessage(HOURS), SystemMessage(f"Note that {fill(c)}"), c[-1]], BAD)
    assert shown.text == DEFAULT_REFUSAL and SECRET not in evidence and HOURS in evidence


def test_a_history_in_a_templates_variable_is_cut(seeing):
    prompt = ChatPromptTemplate([("system", "So far: {chat_history}\n{context}"), ("user", "{question}")])
    given = {"chat_history": [HumanMessage("Hi"), AIMessage(BAD)], "context": DOCUMENTS, "question": QUESTION}
    assert guard_chain(prompt | Scripted(reply=BAD), seeing()).invoke(given).text == DEFAULT_REFUSAL


def test_a_system_message_that_was_added_to_the_stored_chat_is_not_fixed(answer):
    shown, evidence = answer([("system", HOURS), ("user", "Hi"), ("system", f"Summary: {BAD}"), *ASKED], list, BAD)
    assert shown.text == DEFAULT_REFUSAL and HOURS in evidence


def test_fixed_text_stands_although_the_assistant_quoted_it_or_the_user_asks_in_its_words(answer):
    def whole(chat):
        return [SystemMessage(HOURS), *chat]

    def last(chat):
        return whole(chat[-1:])

    checked, _ = answer(ASKED, last, HOURS)
    for chat, prompt in (
        ([*ASKED, ("ai", HOURS), *ASKED], whole),
        ([*ASKED, checked, ("user", f"{HOURS} Sure?")], last),
        ([("user", "Hello. Open from 9 to 17?")], last),
    ):
        assert answer(chat, prompt, HOURS)[0].text == HOURS
