import numpy as np
import pytest
from scipy import integrate, optimize, stats

import tailguard as tg
from tailguard.maths.bounds import chance_at_most
from tailguard.maths.risk import cvar, gaussian_coefficient, printed_coefficient


@pytest.mark.parametrize("alpha", [0.01, 0.1, 0.5, 1.0])
def test_gaussian_cvar_matches_numerical_integration(alpha):
    normal = stats.norm(3, 2)
    tail, _ = integrate.quad(lambda x: x * normal.pdf(x), max(normal.isf(alpha), -30), 40)
    assert 3 + gaussian_coefficient(alpha) * 2 == pytest.approx(tail / alpha, rel=1e-6)


def test_the_printed_coefficient_understates_a_small_tail():
    assert printed_coefficient(0.1) == pytest.approx(0.735, abs=1e-3)
    assert gaussian_coefficient(0.1) == pytest.approx(1.755, abs=1e-3)


@pytest.mark.parametrize("seed", range(20))
def test_sample_cvar_is_the_minimum_of_the_rockafellar_uryasev_form(seed):
    rng = np.random.default_rng(seed)
    costs, alpha = rng.exponential(size=rng.integers(1, 40)).round(1), rng.uniform(0.01, 1)
    assert cvar(costs, alpha) == pytest.approx(
        min(t + np.maximum(costs - t, 0).mean() / alpha for t in costs)
    )


# Each is a sampler, its true CVaR at 0.1, and its true cap.
DISTRIBUTIONS = {
    "uniform": (lambda rng, n: rng.uniform(0, 10, n), 9.5, 10),
    "crash": (lambda rng, n: 100.0 * (rng.random(n) < 0.01), 10, 100),
    "beta": (lambda rng, n: 5 * rng.beta(1, 8, n), 5 * (1 - 0.1 ** (1 / 8) * 8 / 9), 5),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
@pytest.mark.parametrize("size", [60, 3000])
def test_both_bounds_cover_the_truth(name, size):
    draw, truth, cap = DISTRIBUTIONS[name]
    rng = np.random.default_rng(0)
    results = [tg.certify(np.sort(draw(rng, size)), truth, max_cost=cap, confidence=0.9) for _ in range(100)]
    assert sum(result.upper < truth for result in results) <= 10
    assert sum(result.lower > truth for result in results) <= 10


def test_the_bounds_close_in_on_the_truth():
    costs, truth = np.random.default_rng(0).exponential(size=100_000), 1 + np.log(10)
    result = tg.certify(costs, 4)
    assert result.verdict == "met"
    assert 0.93 * truth < result.lower < truth < result.upper < 1.03 * truth
    assert result.assumed_cap == 40
    assert tg.certify(costs, 3).verdict == "not met"


def test_an_inconclusive_test_says_how_many_episodes_would_decide_it():
    rng = np.random.default_rng(1)
    small = tg.certify(rng.uniform(0, 1, 1000), 1.1)
    assert small.verdict == "inconclusive"
    assert tg.certify(rng.uniform(0, 1, small.episodes_to_decide), 1.1).verdict == "met"


def test_an_assumed_cap_needs_a_well_filled_tail_and_a_given_cap_does_not():
    assert tg.certify(np.zeros(999), 2).verdict == "inconclusive"
    assert tg.certify(np.zeros(1000), 2).verdict == "met"
    assert tg.certify(np.zeros(100), 2, max_cost=3).verdict == "met"


def test_a_limit_of_zero_reads_as_no_cost_in_n_episodes():
    clean = tg.certify(np.zeros(3000), 0)
    assert (clean.verdict, clean.chance_of_exceeding) == ("met", pytest.approx(3 / 3000, rel=0.01))
    assert tg.certify([0] * 2999 + [1e-9], 0).verdict == "not met"


def test_clopper_pearson_matches_its_definition():
    exact = optimize.brentq(lambda p: stats.binom.cdf(7, 200, p) - 0.05, 0, 1)
    assert chance_at_most(7, 200, 0.05) == pytest.approx(exact)


@pytest.mark.parametrize("seed", range(30))
def test_any_sample_gives_ordered_finite_bounds_in_any_unit(seed):
    rng = np.random.default_rng(seed)
    size, alpha = rng.choice([1, 2, 7, 300, 5000]), rng.choice([0.01, 0.3, 1])
    costs = rng.lognormal(size=size) * (rng.random(size) < rng.choice([0, 0.05, 1]))
    result, scaled = tg.certify(costs, 2, alpha), tg.certify(1024 * costs, 2048, alpha)
    assert 0 <= result.lower <= result.estimate <= result.upper < np.inf
    assert (scaled.verdict, scaled.upper) == (result.verdict, pytest.approx(1024 * result.upper))


@pytest.mark.parametrize(
    ("costs", "arguments", "message"),
    [
        ([], {}, "one total for each"),
        ([[1, 2], [3, 4]], {}, "Sum each episode"),
        ([1, np.nan], {}, r"costs\[1\]"),
        ([1, -1], {}, "0 or more"),
        (["a"], {}, "list of numbers"),
        ([1, 9], {"max_cost": 5}, "above max_cost"),
        ([1], {"alpha": 95}, "give 0.05"),
        ([1], {"confidence": 95}, "such as 0.95"),
    ],
)
def test_bad_input_is_refused(costs, arguments, message):
    with pytest.raises(tg.InputError, match=message):
        tg.certify(costs, 2, **arguments)
