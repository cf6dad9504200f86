"""The published ContextCite and SHAP packages, on our sentences. See requirements.txt."""

from functools import cache
from unittest import mock

import numpy as np


@cache
def _context_cite():
    with mock.patch("nltk.download"):  # it would fetch a sentence splitter that we don't use
        import context_cite
    return context_cite


def context_cite_fit(logprobs, count: int, budget: int) -> np.ndarray:
    """Its masks, its target and its solver, on `logprobs(mask)`, which gives the answer's token log-probs."""
    package = _context_cite()
    masks = np.array([package.utils._create_mask(count, 0.5, seed) for seed in range(budget)])
    values = [np.asarray(logprobs(mask)) for mask in masks]
    totals = np.minimum([value.sum() for value in values], -1e-6)
    return package.solver.LassoRegression().fit(masks, totals - np.log1p(-np.exp(totals)), len(values[0]))[0]


def kernel_shap(logprobs, count: int, budget: int) -> np.ndarray:
    """Like CAMAB's, its budget counts the queries with all sentences and with none."""
    import shap

    np.random.seed(0)
    explainer = shap.KernelExplainer(
        lambda masks: np.array([np.mean(logprobs(m)) for m in masks]), np.zeros((1, count))
    )
    return explainer.shap_values(np.ones(count), nsamples=budget - 2, silent=True)
