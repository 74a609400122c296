from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import null_space
from scipy.special import softmax
from scipy.stats import multivariate_normal

import dirichlearn as dl
from dirichlearn.engines.auto.weighing import Weighing, curvature_discount
from dirichlearn.engines.optimism import fit_discount
from dirichlearn.engines.shortfall import noise_posterior, overlooked_doubt
from dirichlearn.engines.widening import Widening
from dirichlearn.targets import Shares


def problem(rows, features, used, strength=1.0, precision=100):
    """Shares, and their true means, which depend on the first `used` features."""
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, features))
    truth = softmax(X[:, :used] @ random.normal(size=(used, 6)) * strength / used**0.5, axis=1)
    return X, dl.Dirichlet(precision * truth).sample(1, random)[0], truth


def as_targets(shares):
    return Shares(shares, shares.shape[1], np.ones(len(shares)), np.arange(len(shares)))


def covered(prediction, truth):
    low, high = prediction.interval(0.9)
    return np.mean((low <= truth) & (truth <= high))


@pytest.mark.parametrize("features", [5, 40])
def test_the_noise_posterior_is_that_of_the_plain_restricted_likelihood(features):
    random = np.random.default_rng(0)
    X = random.normal(size=(20, features)) + 3
    y = X[:, :1] + random.normal(size=(20, 1))
    noises, chances = noise_posterior(X, y, np.full(20, 1 / 20))

    contrasts = null_space(np.ones((1, 20))).T
    gram, z = contrasts @ X @ X.T @ contrasts.T, contrasts @ y[:, 0]
    plain = []
    for s in (np.arange(200) + 0.5) / 200:
        shape = s * gram * 20 / np.trace(gram) + (1 - s) * np.eye(19)
        variance = z @ np.linalg.solve(shape, z) / 19
        plain.append(((1 - s) * variance, multivariate_normal(cov=variance * shape).pdf(z)))
    noise, density = np.transpose(plain)
    assert_allclose(chances @ noises, np.average(noise, weights=density), rtol=1e-3)


def test_doubt_is_the_error_that_a_prediction_left_and_none_if_it_left_none():
    X, shares, truth = problem(400, 200, 200, strength=0.5)
    flat = np.tile(shares.mean(axis=0), (400, 1))
    missed = np.sum((truth - flat) ** 2) / np.sum(flat * (1 - flat))
    doubts = [
        overlooked_doubt(X, as_targets(shares), dl.Prediction.from_evidence(mean, np.full(400, 1e4)), 400)
        for mean in (flat, truth)
    ]
    assert_allclose(doubts, [missed, 0.0], atol=0.2 * missed)


def test_a_linear_smoother_that_claims_a_third_of_its_error_is_discounted_threefold():
    """For a ridge regression with the right prior, the posterior variance is the error."""
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 200)) / 200**0.5
    effects = 0.01 * (X @ random.normal(size=200) + random.normal(size=600))
    hat = X @ np.linalg.solve(X.T @ X + np.eye(200), X.T)
    fitted, leverage = hat @ effects, hat.diagonal()
    left_out = effects - (effects - fitted) / (1 - leverage)

    def pair(effect):
        return np.column_stack([0.5 + effect, 0.5 - effect])

    variance = np.tile(1e-4 * leverage / (1 - leverage) / 3, (2, 1)).T
    held_out = dl.Prediction(pair(left_out), variance, np.inf)
    assert_allclose(fit_discount(as_targets(pair(effects)), held_out, pair(fitted)), 3, rtol=0.15)


def test_widening_lowers_evidence_and_leaves_a_new_rows_distribution_alone():
    mean, evidence = problem(4, 2, 2)[2], np.array([1e4, 300.0, 30.0, 0.01])
    labels = dl.Prediction.from_evidence(mean, evidence)
    assert_allclose(Widening(discount=3)(labels).evidence, evidence / 3)
    assert_allclose(Widening(doubt=0.1)(labels).evidence, 1 / (0.1 + 0.9 / (evidence + 1)) - 1)

    shares = dl.Prediction.from_evidence(mean, evidence, 40.0)
    widened = Widening(3, 0.01)(shares)
    assert_allclose(widened.shares().concentration, shares.shares().concentration)
    assert (widened.evidence < evidence).tolist() == [True, True, True, False]


def test_intervals_hold_a_pattern_that_is_lost_among_many_features(engine):
    if engine == "linear":
        pytest.skip("its own posterior spans every feature")
    X, shares, truth = problem(380, 250, 40)
    prediction = dl.ShareRegressor(engine).fit(X[:80], shares[:80]).predict_distribution(X[80:])
    assert 0.78 < covered(prediction, truth[80:]) < 0.99


def test_trees_allow_for_a_smooth_truth_that_they_approach_slowly():
    X, shares, truth = problem(900, 12, 12, precision=1000)
    model = dl.ShareRegressor(dl.Boosted(learning_rate=0.3)).fit(X[:400], shares[:400])
    assert covered(model.predict_distribution(X[400:]), truth[400:]) > 0.78


@pytest.mark.parametrize(
    ("weights", "discount"), [([1, 0], 1), ([0.95, 0.05], 1), ([0.5, 0.5], 4), ([0, 1], 1)]
)
def test_a_blend_doubts_a_linear_member_that_shares_the_weight(weights, discount):
    sure, unsure = (dl.Prediction(np.full((3, 2), 0.5), np.full((3, 2), v), np.inf) for v in (0.001, 0.005))
    blend = Weighing(np.array(weights), None, None, 0.0, 0.0, sure)
    assert_allclose(curvature_discount(blend, [sure, unsure], [dl.Linear(), dl.GaussianProcess()]), discount)


@pytest.mark.parametrize("name", ["gp", "kernel"])
def test_added_rows_lift_the_doubt(name):
    X, shares, _ = problem(600, 300, 40)
    model = dl.ShareRegressor(name).fit(X[:60], shares[:60])
    before = model.posterior_.widening.doubt
    assert 0 < model.partial_fit(X[60:], shares[60:]).posterior_.widening.doubt < before / 5


def test_groups_of_unrelated_rows_add_no_doubt_and_near_copies_count_once():
    X, shares, _ = problem(300, 30, 2, strength=0.0)
    flat = dl.Prediction.from_evidence(np.tile(shares.mean(axis=0), (300, 1)), np.full(300, 1e6))

    def doubt(rows, groups=None):
        return overlooked_doubt(X[rows], replace(as_targets(shares[rows]), groups=groups), flat[rows], 300)

    everything, copies = np.arange(300), np.arange(300) % 30
    assert_allclose(doubt(everything, everything % 12), doubt(everything), rtol=0.3)
    assert_allclose(doubt(copies, copies), doubt(np.arange(30)))


def test_one_row_with_all_the_weight_gives_a_finite_evidence():
    X = problem(14, 20, 2)[0]
    model = dl.DirichletClassifier("boosted").fit(X, np.arange(14) % 3, np.r_[1, np.full(13, 1e-200)])
    assert np.isfinite(model.predict_distribution(X).evidence).all()
