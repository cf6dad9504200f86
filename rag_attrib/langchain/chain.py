"""`guard_chain`: a copy of a chain with the gate in its answering model's place, and a check of what comes out."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.language_models import BaseLanguageModel
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import (
    Runnable,
    RunnableBranch,
    RunnableGenerator,
    RunnableLambda,
    RunnableParallel,
    RunnablePassthrough,
    RunnableSequence,
    RunnableWithFallbacks,
)
from langchain_core.runnables.base import RunnableBindingBase, coerce_to_runnable
from langchain_core.runnables.history import RunnableWithMessageHistory
from langchain_core.runnables.passthrough import RunnableAssign, RunnablePick
from langgraph.pregel import Pregel

from ..adapters.fields import changed, map_parts, parts_of, with_parts
from ..adapters.structured import ANSWER_FIELDS
from ..errors import SetupError
from ..guard.guard import Guard
from . import _private
from .exposure import has_memory, muted
from .gate import Gate
from .holdings import runnables_in
from .model import gated
from .options import Options, SourcesOption, options_of
from .recorder import unrecorded

# The classic chains whose output is their model's reply, and where they keep that model.
_CLASSIC = {
    "RetrievalQA": "combine_documents_chain",
    "ConversationalRetrievalChain": "combine_docs_chain",
    "StuffDocumentsChain": "llm_chain",
    "LLMChain": "llm",
}
_FUNCTIONS = RunnableLambda | RunnableGenerator | RunnablePassthrough | RunnablePick


def guard_chain(
    chain: Any,
    guard: Guard | None = None,
    *,
    sources: SourcesOption = None,
    answer_key: str | None = None,
    question: Callable[[Any], str] | None = None,
    annotations: bool = True,
    metadata: Mapping[str, Any] | None = None,
    repair_with: Runnable[Any, Any] | None = None,
) -> GuardedChain:
    """A chain with the same input and output types, whose answer is cited or refused.

    Args:
        sources: Where no retriever runs: a list, a function of the chain's input, or a key of its input or output.
        answer_key: The field that holds the answer, in a dict or a structured output.
        question: A function of the chain's input, where the question is not under a usual key.
        annotations: Whether a message's `content_blocks` have `Citation` annotations.
        metadata: Goes into every verdict, with the `metadata` of the call's config.
        repair_with: The model to ask under "repair", where no LangChain model wrote the draft.
    """
    if not isinstance(chain, Runnable) and not callable(chain):
        raise SetupError(f"guard_chain needs a LangChain runnable, not {type(chain).__name__}.")
    options = options_of(guard, sources, metadata, repair_with, annotations=annotations, answer_key=answer_key)
    options = replace(options, question=question, tools=None if sources is None else frozenset())
    chain = coerce_to_runnable(chain)
    return GuardedChain(
        chain=_placed(muted(chain), replace(options, placed=True)) if options.guard.gates else chain, options=options
    )


class GuardedChain(Gate):
    """It checks the output itself, unless a gate within has passed that very text. A function may hide the model."""


def _placed(part: Any, options: Options) -> Any:
    """`part` with a gate at the model that writes its output, and another between that output and any memory."""
    place = partial(_placed, options=options)
    if isinstance(part, Gate):
        return part
    if isinstance(part, BaseLanguageModel):
        return gated(part, options)
    if isinstance(part, RunnableSequence):
        return _in_sequence(part, options)
    if isinstance(part, RunnableWithMessageHistory):
        own = replace(options, answer_key=options.answer_key or part.output_messages_key)
        return _private.with_history_parts(part, lambda saver: _at(saver, ["bound"], partial(_before_memory, own)))
    if has_memory(part):
        own = replace(options, memory_keys=frozenset(part.memory.memory_variables))
        return _remembering(part, _before_memory(own, with_parts(part, {"memory": None})))
    if isinstance(part, RunnableParallel):
        return _at(part, ["steps__"], lambda steps: _at(steps, _answer_keys(part, options), place))
    if isinstance(part, RunnableBranch):
        branches = map_parts(part.branches, lambda branch: _at(branch, [1], place))
        return _at(_at(part, ["default"], place), ["branches"], lambda _: branches)
    if isinstance(part, RunnableWithFallbacks):
        return _at(_at(part, ["runnable"], place), ["fallbacks"], partial(map_parts, change=place))
    if isinstance(part, RunnableBindingBase | RunnableAssign):
        return _at(part, ["bound", "mapper"], place)
    parses = type(vars(part).get("output_parser", StrOutputParser())) is not StrOutputParser
    return part if parses else _at(part, [_CLASSIC.get(type(part).__name__)], place)


def _at(value: Any, keys: list[Any], change: Callable[[Any], Any]) -> Any:
    return with_parts(value, changed({k: v for k, v in (parts_of(value) or {}).items() if k in keys}, change))


def _in_sequence(part: RunnableSequence[Any, Any], options: Options) -> Any:
    """A parser of structured output takes no refusal, and so the chain's own check comes after it."""
    steps = list(part.steps)
    for n, step in reversed(list(enumerate(steps))):
        if (new := _placed(step, options)) is not step:
            return RunnableSequence(*steps[:n], new, *steps[n + 1 :], name=part.name)
        bare = vars(step).get("bound", step)
        within = runnables_in(bare) if isinstance(bare, RunnableLambda) else ()
        if any(isinstance(each, BaseLanguageModel | Pregel) for each in within):
            break  # the model before it wrote a route, a query or notes
        if isinstance(bare, _FUNCTIONS) or (
            isinstance(bare, RunnableAssign) and not _answer_keys(bare.mapper, options)
        ):
            options = replace(options, followed=True)
        elif type(bare) is not StrOutputParser:
            break
    return part


def _answer_keys(part: RunnableParallel[Any], options: Options) -> list[str]:
    return [key for key in ([options.answer_key] if options.answer_key else ANSWER_FIELDS) if key in part.steps__][:1]


def _before_memory(options: Options, part: Any) -> GuardedChain:
    options = replace(options, followed=False)
    return GuardedChain(chain=_placed(part, options), options=options)


def _remembering(chain: Any, gate: Gate) -> Runnable[Any, Any]:
    """A classic chain that reads and saves its memory around `gate`. A model of the memory's reads no draft."""

    def written(inputs: dict[str, Any], output: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in output.items() if key not in inputs or key in chain.output_keys}

    def run(given: Any, **kwargs: Any) -> Any:
        inputs = unrecorded().run(chain.prep_inputs, given)
        return unrecorded().run(chain.prep_outputs, inputs, written(inputs, gate.invoke(inputs)), **kwargs)

    async def arun(given: Any, **kwargs: Any) -> Any:
        inputs = await asyncio.create_task(chain.aprep_inputs(given), context=unrecorded())
        saving = chain.aprep_outputs(inputs, written(inputs, await gate.ainvoke(inputs)), **kwargs)
        return await asyncio.create_task(saving, context=unrecorded())

    return RunnableLambda(run, arun, name=chain.get_name()).with_types(input_type=chain.get_input_schema())
