"""A guard changes nothing of the frameworks' or the app's, and costs an unguarded run nothing."""

import gc
import inspect
import re
import subprocess
import sys
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool

import rag_attrib
from tests.facts import BAD, GOOD, QUESTION
from tests.langchain.parts import Scripted, Socket, lcel

FRAMEWORKS = ("langchain", "langgraph", "tests.langchain.parts")
ROOT = Path(rag_attrib.__file__).parent
# Each wrapper, and each kind of part that one copies, stands in for or records.
EVERY_MECHANISM = ["fallbacks", "history_inside", "own_memory", "executor_memory", "built_model", "structured"]
EVERY_MECHANISM += ["graph_node", "dynamic_prompt_searching", "later_fallback", "tool_format", "unsaved_agent_in_tool"]


def definitions():
    """Every attribute of every module and class of the frameworks, and of the app's own classes."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(FRAMEWORKS)]
    classes = {value for module in modules for value in list(vars(module).values()) if inspect.isclass(value)}
    owners = [*modules, *(kind for kind in classes if str(kind.__module__).startswith(FRAMEWORKS))]
    return {(owner, name): value for owner in owners for name, value in list(vars(owner).items())}


def replaced_by_using_every_wrapper():
    """It starts before the adapter is imported, and so needs a process of its own."""
    import langchain_classic.chains.conversational_retrieval.base  # noqa: F401

    assert "rag_attrib.langchain" not in sys.modules
    before = definitions()
    from rag_attrib.langchain import AttributionCallbackHandler
    from tests.langchain.test_leaks import run
    from tests.scripted import OverlapGuard

    for policy in ("repair", "shadow"):
        guard = OverlapGuard(policy)
        for shape in EVERY_MECHANISM:
            run(shape, "invoke", guard, BAD, GOOD)
        lcel(Scripted(reply=GOOD)).invoke(QUESTION, {"callbacks": [handler := AttributionCallbackHandler(guard)]})
        assert guard.drain(30) and handler.verdicts
    after, known = definitions(), {owner for owner, _ in before}
    clock = "_last_v6_timestamp"  # LangGraph's own, which every checkpoint moves on
    changed = [key for key, value in before.items() if after.get(key, after) is not value and key[1] != clock]
    added = {key: new for key, new in after.items() if key[0] in known and key not in before and callable(new)}
    return len(before), changed + [key for key, new in added.items() if "rag_attrib" in str(new.__module__)]


def test_no_module_or_class_of_the_frameworks_is_changed():
    code = "from tests.langchain.test_untouched import replaced_by_using_every_wrapper as f; print(*f())"
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT.parent, check=False)
    assert ran.returncode == 0, ran.stderr[-2000:]
    count, replaced = ran.stdout.strip().split(" ", 1)
    assert int(count) > 10_000 and replaced == "[]"


def test_the_original_chain_and_its_model_stay_as_they_were(refusing):
    from rag_attrib.langchain import guard_chain

    model = Scripted(reply=BAD, callbacks=[socket := Socket()])
    chain = lcel(model)
    guard_chain(chain, refusing).invoke(QUESTION)
    socket.tokens.clear()
    assert model.callbacks == [socket] and model in chain.steps
    assert chain.invoke(QUESTION) == "".join(socket.tokens) == BAD


def test_an_unguarded_run_gets_no_handler_and_nothing_of_a_guarded_one_is_kept(guards):
    from rag_attrib.langchain.recorder import Recorder
    from tests.langchain.test_leaks import CHAT, run

    for shape in ("lcel", "agent", "graph_state"):
        for policy in ("refuse", "shadow"):
            run(shape, "invoke", guards[policy], GOOD)
    assert guards["shadow"].drain(30)
    handlers = []
    noting = RunnableLambda(lambda text, config: handlers.append(config["callbacks"].handlers) or text)

    @tool
    def search(query: str) -> str:
        """Search."""
        return noting.invoke(query)

    (noting | lcel(Scripted(reply=GOOD))).invoke(QUESTION)
    create_agent(Scripted(reply=GOOD), [search]).invoke(CHAT)
    assert handlers == [[], []]
    gc.collect(), gc.collect()  # a graph's recorder goes once its run has
    assert not [value for value in gc.get_objects() if issubclass(type(value), Recorder)]


def test_no_code_is_read():
    sources = [path.read_text("utf-8") for path in ROOT.rglob("*.py")]
    assert sources and not re.findall(r"import dis\b|__code__|\bco_\w+|f_code|getsource", "\n".join(sources))


def test_frames_and_closures_are_each_read_in_one_file():
    sources = {path.name: path.read_text("utf-8") for path in (ROOT / "langchain").glob("*.py")}
    for names, only in (("currentframe|f_locals", "_private.py"), ("__closure__|__globals__|held_by", "holdings.py")):
        assert [name for name, source in sources.items() if re.search(names, source)] == [only]
