"""The real pipeline around a verifier with set doubts, and a served judge that plays a script."""

import json
import re
from contextlib import contextmanager

from rag_attrib import Guard
from rag_attrib.core.attribution import Attribution, ClaimScores, SentenceScore, TokenScore
from rag_attrib.core.entailment import Entailment
from rag_attrib.gate.support import fitted
from rag_attrib.scorers.base import Scorer
from rag_attrib.text.words import content_words, keys
from tests.facts import QUESTION, SOURCES
from tests.models.api.replay import loopback

SURE = "The Karvel Bridge opened to traffic in 1932."
PASSES = "Ilse Marrow designed the iron arch."  # narrowly, and wrongly
FAILS = "The council was busy with the bridge for years."  # narrowly, and wrongly
HOPELESS = "The bridge is haunted."
LITERAL = "The Karvel Bridge opened to traffic in 1957."
LINK = "The Karvel Bridge has a page at https://karvel.example/tickets."
# Of a claim's support, whatever the gate's weights
_LOG_ODDS = {"iron": 0.2, "busy": -0.9, "haunted": -9.0, "1957": -9.0}


class Even(Scorer):
    """Finds every sentence as telling as the next, so that words choose the evidence."""

    method, model_name, incremental, local = "arc-jsd", "none", True, True

    def score(self, request):
        sentences = tuple(SentenceScore(*sentence[:3], 0.0) for sentence in request.context.sentences)
        spans = [request.answer.original(start, end) for start, end, _ in request.answer.segments]
        claims = tuple(ClaimScores(*span, (0.0,) * len(sentences), (TokenScore(*span, 0, 0, 0, 0),)) for span in spans)
        return Attribution(sentences, claims, self.method, self.model_name, "", True, 0, 0)


class Doubting:
    def read(self, statement):
        if statement.claim.endswith("!"):
            return Entailment(-9, -9, -9, 0.0)
        margin = next((value for word, value in _LOG_ODDS.items() if word in statement.claim), 9.0)
        gate, words = fitted("calibrated"), {word.key for word in content_words(statement.claim)}
        margin -= gate.bias + gate.weights["new_words"] * len(words - keys(statement.evidence)) / (len(words) + 1)
        return Entailment(min(0.0, margin), min(0.0, -margin), -30, -30)


def doubting(judge, on_ungrounded="refuse", **options):
    verifier = {} if "gate" in options else {"verifier": Doubting()}
    return Guard(Even(), judge=judge, on_ungrounded=on_ungrounded, **verifier, **options)


def check(guard, *claims, **options):
    return guard.check(**{"question": QUESTION, "answer": " ".join(claims), "sources": SOURCES, **options})


def claims_in(prompt):
    return [json.loads(text) for text in re.findall(r'^Claim \d+: (".*?")(?: \((?:under|not found).*)?$', prompt, re.M)]


def rightly(prompt):
    """A judge that knows that the arch is not of iron, and of no ghost."""
    wrong = {"evidence": [5], "fault": "iron", "label": "contradicted"}
    right = {"evidence": [4], "fault": "", "label": "supported"}
    known = re.compile("iron|haunted").search
    return json.dumps({n: wrong if known(claim) else right for n, claim in enumerate(claims_in(prompt), 1)})


def completion(content, finish_reason="stop", **fields):
    choice = {
        "index": 0,
        "finish_reason": finish_reason,
        "message": {"role": "assistant", "content": content, **fields},
    }
    head = {"id": "1", "object": "chat.completion", "created": 0, "model": "judge"}
    return 200, {
        **head,
        "choices": [choice],
        "usage": {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18},
    }


@contextmanager
def served_judge(reply=rightly):
    """Yields the base URL, and the prompts that have come so far."""
    prompts = []

    def respond(_, body):
        prompts.append(body["messages"][-1]["content"])
        return completion(reply(prompts[-1]))

    with loopback(respond) as url:
        yield url, prompts
