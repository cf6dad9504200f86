"""Fit the shipped gates and citation weights: python -m benchmarks.fit DATA

Groups fall into five folds. The shipped files never see fold 0, and the same recipe fitted five times gives every
row a verdict from weights that didn't see its group.
"""

import dataclasses
import json
from collections import defaultdict

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logsumexp
from sklearn.linear_model import LogisticRegression

from rag_attrib.cite.ranking import Evidence
from rag_attrib.core.context import Context
from rag_attrib.core.sources import Sources
from rag_attrib.gate.calibration import DEFAULT_THRESHOLD, FITTED, Calibration
from rag_attrib.gate.contradictions import contradicted
from rag_attrib.gate.features import WORD_HEADS, Features, claim_features, head_of, word_features
from rag_attrib.gate.heads import Head
from rag_attrib.guard.judge import cases
from rag_attrib.models.logprobs import jsd_bound

from .data import RAGTRUTH, SIZES, fold, gold_sentences
from .outputs import arguments, scored_sets

# Each head's probes, with their inverse penalties, and the share of supported answers that the head may refuse.
PROBES = {
    "claim": {"source": 0.01, "hidden": 0.001},
    "number": {"copy": 0.01},
    "name": {"copy": 0.01},
    "negation": {"hidden": 0.002},
}
PROBES |= {"clause": PROBES["claim"], "new_name": {}}
ALLOWANCE = {"number": 0.025, "new_name": 0.025, "name": 0.005, "negation": 0.01, "clause": 0.025}
FALSE_REFUSALS = 0.07  # in all, on the worst set; the margin to 10% is for rows that we haven't seen
MADE_FOR = {
    "number": ("number", "claim-number", "short-number", "x-spelled"),
    "new_name": ("claim-name",),
    "name": ("x-swapped-name",),
    "negation": ("claim-negated",),
}
AGAINST = {
    "jsd_conflict",
    "new",
    "new_share",
    "new_terse",
    "new_count",
    "new_number",
    "new_name",
    "rival",
    "ousts",
    "joined",
    "stated_in_match",
    "false_field",
    "null_field",
}
EITHER_WAY = {"length", "wordless", "from_json", "jsd_terse", "jsd_claim", "one_sentence"}
PENALTY = 5.0
WORD_STEEPNESS = 2.0  # so that a word's head decides only near its own threshold
CONTRADICTION = -1.0


@dataclasses.dataclass
class Example:
    row: dict
    features: Features
    wrong: bool


def with_cases(rows: list[dict]) -> list[dict]:
    contexts = {}
    for row in rows:
        key = json.dumps(row["sources"])
        context = contexts[key] = contexts.get(key) or Context(Sources(row["sources"]))
        row["cases"] = cases(
            row["question"], context.parse(row["question"], row["answer"]), context, row["attribution"]
        )
        row["examples"] = _examples(row)
    return rows


def _examples(row: dict) -> dict[str, list[Example]]:
    def wrong(start: int, end: int) -> bool:
        spans = row["unsupported_spans"]
        return any(s["start"] < end and start < s["end"] for s in spans) if spans else not row["supported"]

    found = defaultdict(list)
    for case in row["cases"]:
        found["claim"].append(Example(row, claim_features(case), wrong(case.scores.start, case.scores.end)))
        found["clause"] += [Example(row, claim_features(c), wrong(c.scores.start, c.scores.end)) for c in case.clauses]
        found["contradiction"] += [Example(row, Features({}, {}), False) for _ in contradicted(case)]
        for at, word in enumerate(case.words):
            if word.kind in WORD_HEADS:
                place = case.answer.original(case.span.start + word.start, case.span.start + word.end)
                found[head_of(case, word)].append(Example(row, word_features(case, at), wrong(*place)))
    return found


def as_bound(row: dict) -> dict:
    """The row as an API would score it, with the written token's probability alone."""
    claims = []
    for claim in row["attribution"].claims:
        bounds = jsd_bound(*np.array([(token.logprob, token.prior_logprob) for token in claim.tokens]).T)
        tokens = tuple(dataclasses.replace(t, jsd=bound) for t, bound in zip(claim.tokens, bounds, strict=True))
        claims.append(dataclasses.replace(claim, tokens=tokens, internals=None, attention=None))
    return {**row, "attribution": dataclasses.replace(row["attribution"], claims=tuple(claims))}


def _teaches(name: str, example: Example) -> bool:
    row = example.row
    if name in WORD_HEADS:
        return row["kind"] in MADE_FOR[name] if example.wrong else row["kind"] in ("real", "claim") and row["supported"]
    # No signal here sees that a true span fails to answer the question, so SQuAD's unanswerables would only add noise.
    return row["kind"] in ("real", "claim", "swapped", "short-foreign") and not (
        row["set"] == "squad2" and row["kind"] == "real" and example.wrong
    )


def _logistic(x: np.ndarray, good: np.ndarray, inverse_penalty: float, weights: np.ndarray) -> tuple[np.ndarray, float]:
    mean, scale = x.mean(0), x.std(0) + 1e-4
    model = LogisticRegression(C=inverse_penalty, max_iter=300).fit((x - mean) / scale, good, weights)
    slope = model.coef_[0] / scale
    return slope, float(model.intercept_[0] - slope @ mean)


def _signed_logistic(
    x: np.ndarray, good: np.ndarray, signs: list[int], weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """A logistic fit in which no feature may count the wrong way, however the sample's correlations fall."""
    mean, scale = x.mean(0), x.std(0) + 1e-4
    design = np.hstack([(x - mean) / scale, np.ones((len(x), 1))])

    def loss(w: np.ndarray) -> tuple[float, np.ndarray]:
        logits, free = design @ w, np.append(w[:-1], 0)
        value = weights @ (np.logaddexp(0, logits) - good * logits) + PENALTY * free @ free
        return value, design.T @ (weights * (expit(logits) - good)) + 2 * PENALTY * free

    bounds = [(0 if sign > 0 else None, 0 if sign < 0 else None) for sign in [*signs, 0]]
    w = minimize(loss, np.zeros(design.shape[1]), jac=True, bounds=bounds).x
    return w[:-1] / scale, float(w[-1] - w[:-1] / scale @ mean)


def _fit_head(name: str, rows: list[dict], use) -> tuple[Head, dict[int, float]]:
    """The head, and each example's logit with its probes fitted on other folds. The second stage is fitted on those."""
    everything = [example for row in rows for example in row["examples"][name]]
    taught = np.array([_teaches(name, example) for example in everything])
    good = np.array([not example.wrong for example in everything])
    folds = np.array([fold(example.row) for example in everything])
    weights = np.array(
        [0.4 if example.row["kind"] == "swapped" and use("internals") else 1.0 for example in everything]
    )
    names = [feature for feature in everything[0].features.values if use(feature)]
    columns = [np.array([[e.features.values[feature] for feature in names] for e in everything], dtype=float)]
    # Rule-made claims would teach a probe the rule, so the claim's probes learn from people's labels alone.
    probed = taught & np.array(
        [name in WORD_HEADS or (e.row["kind"] == "real" and e.row["set"] in RAGTRUTH) for e in everything]
    )
    probes = {}
    for probe, penalty in PROBES[name].items() if use("internals") else ():
        x, held_out = np.array([e.features.internals[probe] for e in everything]), np.zeros(len(everything))
        fits = {f: _logistic(x[m], good[m], penalty, weights[m]) for f in set(folds) for m in [probed & (folds != f)]}
        for f, (slope, bias) in fits.items():
            held_out[folds == f] = x[folds == f] @ slope + bias
        probes[probe] = np.mean([fit[0] for fit in fits.values()], axis=0), np.mean([fit[1] for fit in fits.values()])
        columns.append(held_out[:, None])
    x = np.hstack(columns)
    signs = [0 if n in EITHER_WAY else -1 if n in AGAINST else 1 for n in names] + [1] * len(probes)
    slope, bias = _signed_logistic(x[taught], good[taught], signs, weights[taught])
    if name in WORD_HEADS:
        slope, bias = slope * WORD_STEEPNESS, bias * WORD_STEEPNESS
    shares = dict(zip(probes, slope[len(names) :], strict=True))
    head = Head(
        bias + sum(shares[probe] * probes[probe][1] for probe in probes),
        {feature: round(float(weight), 4) for feature, weight in zip(names, slope, strict=False)},
        {probe: np.array([float(f"{value:.4g}") for value in shares[probe] * probes[probe][0]]) for probe in probes},
    )
    return head, dict(zip(map(id, everything), x @ slope + bias, strict=True))


def fit_heads(rows: list[dict], use=lambda feature: True) -> dict[str, Head]:
    """`use` chooses features by name, and the probes as "internals"."""
    supported = defaultdict(list)
    for row in rows:
        if (
            row["kind"] == "real"
            and row["supported"]
            and row["set"] not in ("ragtruth_data2txt", "hotpotqa", "musique")
        ):
            supported[row["set"] if row["set"] in RAGTRUTH else "short"].append(row)
    heads = {"contradiction": Head(CONTRADICTION)} if use("contradiction") else {}
    refused = {id(row) for row in rows if heads and row["examples"]["contradiction"]}
    for name in (*WORD_HEADS, "clause", "claim"):
        if not any(e.wrong and _teaches(name, e) for row in rows for e in row["examples"][name]):
            continue
        head, logits = _fit_head(name, rows, use)
        least = {id(row): min((logits[id(e)] for e in row["examples"][name]), default=np.inf) for row in rows}
        if name == "claim":
            least |= dict.fromkeys(refused, -np.inf)
        share = ALLOWANCE.get(name, FALSE_REFUSALS)
        cuts = [np.quantile([least[id(row)] for row in own], share, method="lower") for own in supported.values()]
        cut = min(cut for cut in cuts if np.isfinite(cut))
        refused |= {key for key, logit in least.items() if logit < cut}
        heads[name] = dataclasses.replace(head, bias=round(float(head.bias - cut), 4))
        if "from_json" in head.weights:
            heads[name] = _eased_for_json(name, heads[name], rows, {key: logit - cut for key, logit in logits.items()})
    return heads


def _eased_for_json(name: str, head: Head, rows: list[dict], logits: dict[int, float]) -> Head:
    """Prose about JSON repeats little of it, so true claims score low there. They get a threshold of their own."""
    least = [
        min((logits[id(e)] for e in row["examples"][name] if e.features.values["from_json"]), default=0)
        for row in rows
        if row["set"] == "ragtruth_data2txt" and row["supported"]
    ]
    ease = max(0, -np.quantile(least, ALLOWANCE.get(name, FALSE_REFUSALS))) if least else 0
    return dataclasses.replace(head, weights={**head.weights, "from_json": round(head.weights["from_json"] + ease, 4)})


def fit_citations(rows: list[dict], attention: bool) -> dict[str, float]:
    """Weights under which a softmax over the sentences falls on the labelled evidence."""
    problems = []
    for row in rows:
        if row["kind"] == "real" and row["supported"] and row["evidence"] and row["cases"] and row["cases"][0].words:
            case = row["cases"][0]
            features = Evidence(case.context, case.question).features(case.text, case.scores)
            gold = np.array(gold_sentences(row, case.context.sentences))
            names = [name for name in features if attention or name != "attention"]
            if gold.any():
                problems.append((np.array([features[name] for name in names]).T, gold))

    def loss(weights: np.ndarray) -> float:
        return sum(logsumexp(x @ weights) - logsumexp(x[gold] @ weights) for x, gold in problems) + weights @ weights

    weights = minimize(loss, np.ones(len(names)), bounds=[(0, None)] * len(names)).x
    return dict(zip(names, weights.round(3).tolist(), strict=True))


def jsd_only(feature: str) -> bool:
    return feature.startswith("jsd")


def no_internals(feature: str) -> bool:
    return feature != "internals"


def words_only(feature: str) -> bool:
    return no_internals(feature) and not jsd_only(feature)


# For each shipped file: its signal, and the features that it may use.
GATES = {
    "default": ("full", lambda feature: True),
    "full": ("full", jsd_only),
    "bound": ("bound", no_internals),
    "chat": ("chat", words_only),
}


def fit(rows: list[dict], name: str, model: str) -> Calibration:
    signal, use = GATES[name]
    heads = fit_heads(rows, use)
    about = {"fitted_on": sorted({row["set"] for row in rows}), "rows": len(rows), "script": "benchmarks/fit.py"}
    return Calibration(
        "arc-jsd" if signal == "full" else "camab",
        model if name == "default" else None,
        signal,
        DEFAULT_THRESHOLD,
        heads,
        fit_citations(rows, attention=signal == "full"),
        about,
    )


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--sets", nargs="+", default=list(SIZES))
    options = parser.parse_args()
    training = [row for row in scored_sets(options.data, options.sets, options.model) if fold(row) != 0]
    prepared = {"full": with_cases(training), "bound": with_cases([as_bound(row) for row in training])}
    for gate, (signal, _) in GATES.items():
        fit(prepared.get(signal, prepared["bound"]), gate, options.model).save(FITTED / f"{gate}.json")
