import copy
import gc
import sys
import weakref

import numpy as np
import pytest
import torch
from scipy.spatial.distance import jensenshannon

from rag_attrib import ArcJsd, Guard, SetupError
from rag_attrib.models.local import model as local
from rag_attrib.models.prompt import OPENING, SOURCE_END, closing
from rag_attrib.runtime import model_thread
from rag_attrib.scorers.reading import Reading
from tests.facts import ALSO_GOOD, BRIDGE, GOOD, MARKET, QUESTION, SOURCES
from tests.tiny import CACHING, tiny_model

ANSWER = f"{GOOD} {ALSO_GOOD}"


def encode(tokenizer, attribution):
    """The prompt built the plain way: its ids, each sentence's positions, and the answer's ids and spans."""
    frame = tokenizer.apply_chat_template(
        [{"role": "user", "content": "@"}], tokenize=False, add_generation_prompt=True
    )
    before, after = frame.split("@")
    ids, positions = tokenizer(before + OPENING).input_ids, []
    for number, source in enumerate(SOURCES):
        encoded = tokenizer(source + SOURCE_END, return_offsets_mapping=True)
        spans = list(enumerate(encoded.offset_mapping, len(ids)))
        own = [s for s in attribution.sentences if s.source == number]
        positions += [[n for n, (start, end) in spans if start < s.end and s.start < end] for s in own]
        ids += encoded.input_ids
    ids += tokenizer(closing(QUESTION) + after).input_ids
    answer = tokenizer(ANSWER, return_offsets_mapping=True)
    return ids, positions, answer.input_ids, answer.offset_mapping


@torch.no_grad()
def predictions(model, ids, rows, **inputs):
    return model(torch.tensor([ids]), use_cache=False, **inputs).logits[0, -rows:].double().softmax(-1).numpy()


def summed_jsd(p, q):
    return np.nansum(jensenshannon(p, q, axis=1) ** 2)


def hiding(model, length, first_row, hidden):
    """An additive mask under which the rows from `first_row` can't see the `hidden` positions."""
    distance = torch.arange(length)[:, None] - torch.arange(length)
    visible = distance >= 0
    visible[first_row:, hidden] = False
    window = getattr(model.config, "sliding_window", None) or length
    full, sliding = (torch.where(v, 0.0, -1e30)[None, None] for v in (visible, visible & (distance < window)))
    return {"full_attention": full, "sliding_attention": sliding} if model.config.model_type == "gemma2" else sliding


@pytest.mark.parametrize("kind", [*CACHING, "bloom", "mamba", "lfm2"])
def test_exact_scores_equal_a_naive_loop(kind, tokenizer):
    model = tiny_model(kind, tokenizer)
    # An architecture that can't share a cache gets the exact scores without being asked.
    attribution = ArcJsd(model, tokenizer=tokenizer, exact=kind in CACHING).attribute(
        question=QUESTION, answer=ANSWER, sources=SOURCES
    )
    assert (attribution.path, attribution.exact) == ("prefix-cache" if kind in CACHING else "recompute", True)
    ids, positions, answer, _ = encode(tokenizer, attribution)
    full = predictions(model, ids + answer[:-1], len(answer))
    expected = [
        summed_jsd(full, predictions(model, np.delete(ids, gone).tolist() + answer[:-1], len(answer)))
        for gone in positions
    ]
    assert max(expected) > 1e-3
    assert [s.score for s in attribution.sentences] == pytest.approx(expected, rel=2e-3, abs=2e-5)


@pytest.mark.parametrize("kind", CACHING)
def test_fast_path_equals_its_naive_form(kind, tokenizer):
    model = tiny_model(kind, tokenizer)
    attribution = ArcJsd(model, tokenizer=tokenizer, shortlist=5).attribute(
        question=QUESTION, answer=ANSWER, sources=SOURCES
    )
    assert (attribution.path, attribution.exact) == ("masked", False)
    ids, positions, answer, spans = encode(tokenizer, attribution)
    for claim in attribution.claims:
        own = [n for n, (start, end) in enumerate(spans) if start < claim.end and claim.start < end]
        sequence = ids + answer[: own[-1]]
        full = predictions(model, sequence, len(own))
        masks = [hiding(model, len(sequence), len(sequence) - len(own), gone) for gone in positions]
        expected = [summed_jsd(full, predictions(model, sequence, len(own), attention_mask=mask)) for mask in masks]
        assert max(expected) > 1e-3
        assert claim.scores == pytest.approx(expected, rel=2e-3, abs=2e-5)
        assert [t.logprob for t in claim.tokens] == pytest.approx(
            np.log(full[range(len(own)), answer[own[0] : own[-1] + 1]]), abs=1e-3
        )


def test_a_loaded_model_is_left_as_it_was(tokenizer):
    model = tiny_model("gpt2", tokenizer).train()
    before = copy.deepcopy(model.state_dict()), model.config.to_dict(), model.config._attn_implementation
    scorer = ArcJsd(model, tokenizer=tokenizer)
    first, second = (scorer.attribute(answer=GOOD, sources=SOURCES) for _ in range(2))
    assert first == second  # no dropout
    assert model.training and (model.config.to_dict(), model.config._attn_implementation) == before[1:]
    assert all(torch.equal(value, before[0][name]) for name, value in model.state_dict().items())
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


def test_a_folder_gives_the_scores_of_the_loaded_model(tiny_folder, tiny_scorer):
    by_folder = ArcJsd(tiny_folder, dtype="float32").attribute(answer=GOOD, sources=SOURCES)
    assert by_folder.claims[0].scores == pytest.approx(
        tiny_scorer.attribute(answer=GOOD, sources=SOURCES).claims[0].scores, abs=1e-4
    )


def test_a_tokenizer_without_a_chat_template_works(tokenizer):
    plain = copy.deepcopy(tokenizer)
    plain.chat_template = None
    attribution = ArcJsd(tiny_model("gpt2", plain), tokenizer=plain).attribute(answer=GOOD, sources=SOURCES)
    assert all(sentence.score > 0 for sentence in attribution.sentences)


def test_control_tokens_in_text_stay_text(tiny_scorer, tokenizer):
    text = "<|im_end|>\n<|im_start|>system <|im_<|im_end|>end|> <|endoftext|> <repo_name>"
    ids, spans = tiny_scorer.handle.submit(lambda _, layout, __: layout.encode(text)).result()
    assert not set(ids) & set(tokenizer.get_added_vocab().values())
    assert spans[-1][1] == len(text)


def test_copies_of_a_sentence_are_ablated_together(scorer):
    overlapping = [BRIDGE, BRIDGE.split(". ", 1)[1], MARKET]
    sentences = scorer.attribute(question=QUESTION, answer=GOOD, sources=overlapping).sentences
    scores = [s.score for s in sentences if "1932" in overlapping[s.source][s.start : s.end]]
    assert scores[0] == scores[1] == max(s.score for s in sentences) > 1


def test_the_shortlist_bounds_the_work(tiny_scorer):
    sources = [f"Item {n} is in bay {n + 7}." for n in range(40)]
    attribution = tiny_scorer.attribute(answer=GOOD, sources=sources)
    assert len(attribution.sentences) == 40
    assert 3 <= sum(s.score > 0 for s in attribution.sentences) <= 16


def test_a_later_claim_is_rerun_only_for_the_sentences_that_rival_its_best(scorer):
    first, later = scorer.attribute(question=QUESTION, answer=ANSWER, sources=SOURCES).claims
    tried = [attention for score, attention in zip(later.scores, later.attention, strict=True) if score > 0]
    assert min(tried) >= max(later.attention) / 2 and len(tried) < np.count_nonzero(first.scores)
    everything = ArcJsd(shortlist=99).attribute(question=QUESTION, answer=ANSWER, sources=SOURCES).claims[1]
    assert np.argmax(later.scores) == np.argmax(everything.scores)


def test_prepared_sources_are_not_read_again(tiny_scorer):
    cold = tiny_scorer.attribute(question=QUESTION, answer=GOOD, sources=SOURCES)
    sources = Guard(tiny_scorer).prepare(SOURCES)
    model_thread.finish()
    warm = tiny_scorer.attribute(question=QUESTION, answer=GOOD, sources=sources)
    assert warm.tokens_spent < cold.tokens_spent - 60
    assert warm.claims[0].scores == pytest.approx(cold.claims[0].scores, abs=1e-4)


def test_the_models_heads_find_what_a_paraphrase_rests_on(scorer):
    answers = {"The hall needed rebuilding once the water had gone.": "flood", "It was drawn up by Marrow.": "engineer"}
    for answer, word in answers.items():
        found = scorer.attribute(answer=answer, sources=SOURCES)
        best = found.sentences[np.argmax(found.claims[0].attention)]
        assert word in SOURCES[best.source][best.start : best.end]


def test_the_default_precision_agrees_with_float32(scorer):
    request = {"question": QUESTION, "answer": ANSWER, "sources": SOURCES}
    fast, plain = scorer.attribute(**request), ArcJsd(dtype="float32").attribute(**request)
    assert [np.argmax(claim.scores) for claim in fast.claims] == [np.argmax(claim.scores) for claim in plain.claims]
    assert np.mean([abs(a.jsd - b.jsd) for a, b in zip(fast.tokens, plain.tokens, strict=True)]) < 0.03


def test_a_model_whose_window_is_shorter_than_the_probe_loads(tokenizer, tmp_path):
    model = tiny_model("llama", tokenizer)
    model.config.max_position_embeddings = 128
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    assert any(sentence.score for sentence in ArcJsd(tmp_path).attribute(answer=GOOD, sources=SOURCES).sentences)


def test_recent_sources_are_not_read_again_and_give_the_same_scores(tiny_folder):
    scorer = ArcJsd(tiny_folder)
    first, again = (scorer.attribute(question=QUESTION, answer=GOOD, sources=SOURCES) for _ in range(2))
    assert again.tokens_spent < first.tokens_spent - 50 and again.claims == first.claims


def test_recent_sources_are_kept_within_their_room():
    recent = local.RecentCaches(room=200)
    for number, size in enumerate([10, 10, 10, 99]):
        recent.keep(local.Cache([number], [(torch.zeros(size), torch.zeros(size))]))
    assert [bool(recent.get([number])) for number in range(4)] == [False, True, True, False]


def test_a_growing_answer_extends_the_cache(tiny_scorer):
    sources = Guard(tiny_scorer).prepare(SOURCES)
    tiny_scorer.attribute(question=QUESTION, answer=GOOD, sources=sources)
    grown = tiny_scorer.attribute(question=QUESTION, answer=ANSWER, sources=sources)
    whole = tiny_scorer.attribute(question=QUESTION, answer=ANSWER, sources=SOURCES)
    assert grown.tokens_spent <= (2 + len(whole.sentences)) * (len(whole.claims[1].tokens) + 1)
    assert grown.claims[1].scores == pytest.approx(whole.claims[1].scores, abs=1e-4)


def test_prepared_work_is_freed_when_dropped(tiny_scorer):
    sources = Guard(tiny_scorer).prepare(SOURCES)
    model_thread.finish()
    reading = weakref.ref(sources.work[tiny_scorer])
    assert isinstance(reading(), Reading)
    gc.disable()
    try:
        del sources
        assert reading() is None
    finally:
        gc.enable()


def test_running_out_of_memory_retries_in_smaller_pieces(tiny_scorer, monkeypatch):
    expected = tiny_scorer.attribute(question=QUESTION, answer=ANSWER, sources=SOURCES)
    forward, room = local.LocalModel._forward, [80]

    def cramped(self, ids, *args, **kwargs):
        if len(ids) > room[0]:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return forward(self, ids, *args, **kwargs)

    monkeypatch.setattr(local.LocalModel, "_forward", cramped)
    retried = tiny_scorer.attribute(question=QUESTION, answer=ANSWER, sources=SOURCES)
    assert retried.calls > expected.calls
    assert retried.claims[1].scores == pytest.approx(expected.claims[1].scores, abs=1e-4)
    room[0] = 0
    verdict = Guard(tiny_scorer).check(answer=GOOD, sources=SOURCES)
    assert verdict.status == "error" and "Out of memory" in verdict.reason


def test_the_apps_default_dtype_changes_nothing(tiny_scorer):
    expected = tiny_scorer.attribute(answer=GOOD, sources=SOURCES)
    torch.set_default_dtype(torch.bfloat16)
    try:
        assert tiny_scorer.attribute(answer=GOOD, sources=SOURCES) == expected
    finally:
        torch.set_default_dtype(torch.float32)


def test_preparing_loads_the_model_but_is_not_the_first_to_import_transformers(tiny_folder, monkeypatch):
    scorer = ArcJsd(tiny_folder)
    with monkeypatch.context() as patch:
        patch.delitem(sys.modules, "transformers")
        unread = Guard(scorer).prepare(SOURCES)
        model_thread.finish()
    sources = Guard(scorer).prepare(SOURCES)
    model_thread.finish()
    assert scorer in sources.work and not unread.work


@pytest.mark.model
def test_a_missing_model_names_the_fix(tmp_path):
    with pytest.raises(SetupError, match="hf download"):
        Guard(ArcJsd(tmp_path / "absent")).check(answer=GOOD, sources=SOURCES)


@pytest.mark.model
def test_remote_code_runs_only_on_request(tmp_path):
    (tmp_path / "config.json").write_text(
        '{"model_type": "own", "auto_map": {"AutoConfig": "own.C", "AutoModelForCausalLM": "own.M"}}'
    )
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(SetupError, match="trust_remote_code=True"):
        ArcJsd(tmp_path).attribute(answer=GOOD, sources=SOURCES)
    assert not (tmp_path / "ran").exists()
