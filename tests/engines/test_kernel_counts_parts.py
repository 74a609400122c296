"""The leave-one-out objective against plain loops, and merged cells against exact sums."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.special import softmax

import dirichlearn as dl
from dirichlearn.engines.kernel_counts.evidence import EffectiveEvidence
from dirichlearn.engines.kernel_counts.growing import sample
from dirichlearn.engines.kernel_counts.information import redundancy
from dirichlearn.engines.kernel_counts.metric import MetricSpace
from dirichlearn.engines.kernel_counts.objective import LeaveOneOut
from dirichlearn.engines.kernel_counts.readout import CountReadout
from dirichlearn.engines.kernel_counts.sums import CountedRows, Queries, exact_sums
from dirichlearn.engines.kernel_counts.tuning import Free, ReadoutSpace
from dirichlearn.kernels import RBF, Matern
from dirichlearn.targets import read_counts, read_labels, read_shares

KERNEL = Matern(1.5, 1.2) + RBF(np.array([2.0, 1.0, 3.0]), 0.3)
PRIOR, FREQUENCIES = np.array([0.2, 0.5, 0.1]), np.array([0.3, 0.3, 0.4])


def small_rows(kind, size=40, **fields):
    rng = np.random.default_rng(0)
    shares = rng.dirichlet([2, 2, 2], size)
    targets = {
        "labels": lambda: read_labels(shares.argmax(axis=1)),
        "counts": lambda: read_counts(rng.multinomial(rng.integers(1, 30, size), shares)),
        "shares": lambda: read_shares(shares),
    }[kind]()[0]
    targets = replace(targets, weights=rng.integers(1, 4, size).astype(float), **fields)
    return CountedRows.of(rng.normal(size=(size, 3)), targets, None if kind == "labels" else 8.0)


@pytest.mark.parametrize("fields", [{}, {"repeats": True}, {"groups": np.arange(600) // 7}])
def test_leaving_out_matches_a_plain_loop(fields):
    rows = small_rows("labels", 600, **fields)  # more than one block
    weights, labels = rows.targets.weights, rows.targets.values
    counts, squares = [], []
    for i, values in enumerate(KERNEL(rows.points)):
        left = weights.copy()
        left[i] = weights[i] - 1 if "repeats" in fields else 0
        if "groups" in fields:
            left[fields["groups"] == fields["groups"][i]] = 0
        counts.append(np.bincount(labels, values * left))
        squares.append(values**2 @ left)
    sums = exact_sums(KERNEL, Queries.left_out(KERNEL, rows, np.ones(600)), rows)
    assert_allclose(sums.counts, counts)
    assert_allclose(sums.squares, squares)

    odds = (PRIOR + counts) * (1 + counts / (PRIOR.sum() * FREQUENCIES)) ** 0.5
    mean = odds / odds.sum(axis=1, keepdims=True)
    readout = CountReadout(PRIOR, FREQUENCIES, 1.5)
    assert_allclose(readout.mean(sums.counts), mean)
    loss = -np.average(np.log(mean[np.arange(600), labels]), weights=weights)
    assert_allclose(LeaveOneOut(rows)(KERNEL, np.ones(600), readout).loss, loss, rtol=1e-5)


@pytest.mark.parametrize("scales", ["one", "feature", "metric"])
@pytest.mark.parametrize("kind", ["labels", "counts", "shares"])
def test_gradients_match_finite_differences(kind, scales):
    rows = small_rows(kind, 90, repeats=True)
    rows = replace(rows, points=rows.points + 4 * rows.targets.shares)  # classes apart, so that L is not zero
    objective, metrics = LeaveOneOut(rows, np.float64), MetricSpace(KERNEL, rows, scales)
    start = CountReadout(PRIOR, FREQUENCIES, 1.3, np.inf if kind == "labels" else 6.0)
    readouts = ReadoutSpace(start, Free(scales, True, True))
    cuts = np.cumsum([len(metrics.spreads), len(readouts.spreads)])

    def evaluate(vector):
        metric, readout, zoom = np.split(vector, cuts)
        return objective(metrics.kernel(metric), np.exp(zoom), readouts.readout(readout))

    vector = np.random.default_rng(1).normal(0, 0.2, cuts[-1] + len(rows))
    found, metric = evaluate(vector), vector[: cuts[0]]
    by_metric = metrics.gradient(metric, metrics.kernel(metric), found.by_points, found.by_variance)
    gradient = np.concatenate([by_metric, readouts.gradient(found.by_readout), found.by_zoom])
    assert_allclose(gradient, approx_fprime(vector, lambda v: evaluate(v).loss, 1e-7), atol=1e-6)


def test_only_groups_of_copies_are_redundant():
    groups = np.arange(600) // 6
    unrelated = small_rows("labels", 600, groups=groups)
    copies = unrelated.take(groups)
    assert_allclose(redundancy(replace(copies, targets=replace(copies.targets, groups=groups))), 6)
    assert 1 <= redundancy(unrelated) < 1.05


def test_the_tuning_sample_keeps_rare_labels_and_their_frequency():
    targets = read_labels((np.random.default_rng(0).random(50_000) < 0.001).astype(int))[0]
    rows, weights = sample(targets, 1000)
    assert targets.values[rows].sum() == targets.values.sum()
    assert_allclose(np.average(targets.values[rows], weights=weights), targets.values.mean())


def test_counts_refute_an_error_far_above_their_whole_scatter(monkeypatch):
    data = dl.datasets.make_regions(300)
    usual = dl.CountRegressor("kernel").fit(data.X, data.counts).posterior_.evidence
    monkeypatch.setattr(EffectiveEvidence, "fit", lambda *_: replace(usual, gain=16 * usual.gain))
    corrected = dl.CountRegressor("kernel").fit(data.X, data.counts).posterior_.evidence
    assert usual.gain < corrected.gain <= 4 * usual.gain


def large_problem(rows, features, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    truth = softmax(2 * np.column_stack([np.sin(2 * X[:, 0]), X[:, 1], X[:, -1] ** 2 - 1]), axis=1)
    return X, rng.multinomial(1, truth).argmax(axis=1), truth


def exact_twin(model):
    twin = dl.DirichletClassifier("kernel")
    vars(twin).update(vars(model), posterior_=replace(model.posterior_, cells=None))
    return twin


def total_variation(first, second):
    return np.abs(first - second).sum(axis=1).mean() / 2


@pytest.mark.parametrize(
    ("features", "options"),
    [(2, {}), (8, {}), (3, {"tolerance": 0.03}), (3, {"kernel": "rbf + matern12", "tune": False})],
)
def test_merged_cells_stay_within_the_tolerance(features, options):
    X, y, _ = large_problem(15_000, features)
    new = large_problem(500, features, 1)[0]
    engine = dl.KernelCounts(tuning_rows=600, **{"tolerance": 0.005} | options)
    model = dl.DirichletClassifier(engine).fit(X, y)
    merged, exact = model.predict_distribution(new), exact_twin(model).predict_distribution(new)
    error = total_variation(merged.mean, exact.mean)
    assert 0 < error < engine.tolerance
    assert error / 2 < model.posterior_.approximation_error < 2 * error
    assert np.median(np.abs(merged.evidence / exact.evidence - 1)) < 30 * engine.tolerance
    assert_allclose(model.predict_proba(new[7:8]), merged.mean[7:8], rtol=1e-9)


@pytest.mark.parametrize("tolerance", [0, 1e-12])
def test_a_tight_tolerance_gives_the_formula_on_a_large_table(tolerance):
    X, y, _ = large_problem(11_000, 2)
    engine = dl.KernelCounts(RBF(0.5), prior=1, tune=False, tolerance=tolerance)
    found = dl.DirichletClassifier(engine, scale=False).fit(X, y).predict_distribution(X[:9])
    values = np.exp(-2 * np.sum((X[:9, None] - X) ** 2, axis=2))
    assert_allclose(found.belief.concentration, 1 + values @ np.eye(3)[y], rtol=1e-10)


def test_a_large_model_adds_rows_and_saves(tmp_path):
    X, y, _ = large_problem(16_000, 2)
    X[14_000:] += 6  # a place that no cell was made for
    once, twice = (dl.DirichletClassifier(dl.KernelCounts(tuning_rows=400)) for _ in range(2))
    once.fit(X[:11_000], y[:11_000]).partial_fit(X[11_000:], y[11_000:])
    dl.save(twice.fit(X[:11_000], y[:11_000]).partial_fit(X[15_000:], y[15_000:]), tmp_path / "model")
    twice = dl.load(tmp_path / "model").partial_fit(X[11_000:15_000], y[11_000:15_000])
    new = X[::40] + 0.01
    assert_allclose(once.predict_proba(new), twice.predict_proba(new), rtol=1e-9)
    assert 0 < total_variation(once.predict_proba(new), exact_twin(once).predict_proba(new)) < 0.005


def test_a_large_table_is_learned_in_little_memory():
    X, y, truth = large_problem(45_000, 3)
    tracemalloc.start()
    mean = dl.DirichletClassifier("kernel").fit(X[:40_000], y[:40_000]).predict_proba(X[40_000:])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert total_variation(mean, truth[40_000:]) < 0.05


def test_the_automatic_tolerance_costs_little_beside_the_models_own_error():
    X, y, truth = large_problem(16_000, 5)
    model = dl.DirichletClassifier(dl.KernelCounts(tuning_rows=400)).fit(X[500:], y[500:])
    merged, exact = (each.predict_proba(X[:500]) for each in (model, exact_twin(model)))
    assert model.posterior_.cells is not None
    assert total_variation(merged, truth[:500]) < 1.05 * total_variation(exact, truth[:500])


def test_more_classes_than_rows_are_predicted_about_as_well_as_by_equal_shares():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(2100, 3)), random.integers(200, size=2100)
    model = dl.DirichletClassifier("kernel", classes=range(200)).fit(X[:100], y[:100])
    assert -model.predict_distribution(X[100:]).log_prob(y[100:]).mean() < np.log(200) + 0.35
