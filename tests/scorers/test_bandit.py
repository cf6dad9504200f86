import numpy as np
import pytest

from rag_attrib.scorers.bandit import Bandit


def planted(seed, count, weights=(2.0, 1.0, 0.6)):
    rng = np.random.default_rng(seed)
    truth, keys = rng.normal(0, 0.08, count), rng.choice(count, len(weights), replace=False)
    truth[keys] += weights
    return lambda subset: np.array([truth[list(subset)].sum() + rng.normal(0, 0.15)]), set(keys.tolist())


def search(reward, count, budget, seed=0, batch=1, uniform=False):
    asked, rng = [], np.random.default_rng(seed)

    def query(subsets):
        asked.extend(subsets)
        return [reward(subset) for subset in subsets]

    ends = [frozenset(), frozenset(range(count))]
    chunks = [list(range(start, min(count, start + 5))) for start in range(0, count, 5)]
    bandit = Bandit(chunks, query, dict(zip(ends, query(ends), strict=True)), rng, batch)
    if uniform:
        subsets = [frozenset(np.flatnonzero(rng.random(count) < 0.5).tolist()) for _ in range(budget - 2)]
        bandit.seen.update(zip(subsets, query(subsets), strict=True))
    else:
        bandit.run(budget - 2)
    return bandit, asked


def best(bandit, count):
    means = bandit.scores()[0]
    return set(sorted(means, key=lambda segment: -means[segment][0])[:count])


def test_it_finds_planted_segments_with_fewer_queries_than_uniform_sampling():
    def needed(seed, uniform):
        for budget in range(8, 40, 2):
            reward, keys = planted(seed, 20)
            if best(search(reward, 20, budget, seed, uniform=uniform)[0], 3) == keys:
                return budget
        return 40

    ours, uniform = (np.mean([needed(seed, uniform) for seed in range(60)]) for uniform in (False, True))
    assert ours < uniform


def test_it_narrows_from_chunks_where_segments_far_outnumber_queries():
    found = 0
    for seed in range(20):
        reward, keys = planted(seed, 300, (4.0,))
        found += best(search(reward, 300, 30, seed)[0], 1) == keys
    assert found >= 17


@pytest.mark.parametrize(
    ("count", "budget", "batch"), [(1, 40, 1), (3, 40, 4), (20, 2, 1), (20, 21, 4), (500, 9, 3), (500, 40, 8)]
)
def test_the_budget_holds_no_subset_repeats_and_a_seed_repeats_the_run(count, budget, batch):
    runs = [search(planted(0, count, (1.0,))[0], count, budget, batch=batch) for _ in range(2)]
    asked = runs[0][1]
    assert len(asked) == len(set(asked)) <= budget and asked == runs[1][1]
    assert set(runs[0][0].scores()[0]) == set(range(count))


@pytest.mark.parametrize(("joint", "sign"), [(all, 1), (any, -1)], ids=["complements", "substitutes"])
def test_interactions_tell_complements_from_substitutes(joint, sign):
    bandit, _ = search(lambda subset: np.array([float(joint(n in subset for n in (1, 4)))]), 6, 40)
    first, second, value = max(bandit.interactions(), key=lambda pair: abs(pair[2]))
    assert (first, second, np.sign(value)) == (1, 4, sign)


def test_uncertainty_falls_with_more_queries():
    few, many = (np.mean(list(search(planted(0, 10)[0], 10, budget)[0].scores()[1].values())) for budget in (8, 40))
    assert many < few


def test_it_finds_the_stand_ins_of_the_best_segment():
    """A fact that is given three times: the weaker copies only count while the stronger ones are gone."""
    found = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        copies = dict(zip(rng.choice(20, 3, replace=False).tolist(), (3.0, 2.5, 2.0), strict=True))

        def reward(subset, rng=rng, copies=copies):
            return np.array([max([0, *(copies.get(segment, 0) for segment in subset)]) + rng.normal(0, 0.1)])

        found += best(search(reward, 20, 40, seed)[0], 3) == set(copies)
    assert found >= 17


def test_each_value_gets_its_own_weights():
    bandit, _ = search(lambda subset: np.array([2.0 * (3 in subset), 0.2 * (11 in subset)]), 15, 20)
    means = np.array([mean for _, mean in sorted(bandit.scores()[0].items())])
    assert means.argmax(0).tolist() == [3, 11]
    assert means.max(0) == pytest.approx([2.0, 0.2], rel=0.1)
