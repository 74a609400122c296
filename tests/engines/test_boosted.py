import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning

import dirichlearn as dl
from dirichlearn import parallel
from dirichlearn.engines.boosted.bag import Bag
from dirichlearn.engines.boosted.styles import Grounds, Settings
from dirichlearn.features import read_features
from dirichlearn.targets import Counts, Labels, folds
from dirichlearn.training import Training


def classifier(**options):
    return dl.DirichletClassifier(dl.Boosted(**options))


def stripes(rows=300, classes=3):
    X = np.random.default_rng(0).random((rows, 3))
    return X, (X[:, 0] * classes).astype(int)


def as_labels(y):
    return Labels(y, y.max() + 1, np.ones(len(y)), np.arange(len(y)))


@pytest.mark.parametrize("classes", [2, 3, 12])
def test_a_leaf_takes_the_newton_step_of_the_likelihood(classes):
    random = np.random.default_rng(0)
    X = np.repeat([[0.0], [1.0]], 40, axis=0)
    counts = random.integers(20, 30, (80, classes)) + X * 10 * (np.arange(classes) == 0)
    targets = Counts(counts, classes, np.ones(80), np.arange(80))
    fold = folds(targets, 4, 0)[0]
    bag = Bag(Grounds([X], np.zeros(1, bool), Settings(1.0, 8, 1, 1e-9)), targets, fold, np.zeros(classes), 0)
    bag.grow(0, 1, precision=1e9)

    # At this precision the rows are multinomial: the step is (share - p) / (p (1 - p)), times (K - 1) / K.
    sums = counts[fold.train][X[fold.train, 0] == 1].sum(axis=0)
    assert_allclose(bag.held_out[X[fold.test, 0] == 1][0], sums / sums.sum() * classes - 1, atol=1e-5)


@pytest.mark.parametrize("idle_columns", [0, 220])
def test_held_out_predictions_come_from_the_stored_bag_that_lacked_the_row(idle_columns):
    X, y = stripes()
    X = np.hstack([np.random.default_rng(0).choice([0, 1, np.nan], (len(X), idle_columns)), X])
    features, targets = read_features(X).features, as_labels(y)
    splits = folds(targets, 3, 0)
    posterior, held_out = dl.Boosted().fit_validated(features, targets, Training(), splits)
    own = [posterior.sums(features.take(fold.test))[bag, :, :-2] for bag, fold in enumerate(splits)]
    assert_allclose(held_out.mean, softmax(np.concatenate(own), axis=1), atol=1e-5)
    assert held_out.mean.std(axis=0).min() > 0.1


def test_categories_and_missing_values_are_learned_as_they_are():
    random = np.random.default_rng(0)
    place, dose = random.integers(30, size=900), random.random(900)
    dose[random.random(900) < 0.3] = np.nan
    X, y = pd.DataFrame({"place": place.astype(str), "dose": dose}), np.where(np.isnan(dose), 2, place % 2)
    model = classifier().fit(X[:700], y[:700])
    assert model.score(X[700:], y[700:]) == 1
    assert model.predict(pd.DataFrame({"place": ["new"], "dose": [np.nan]})) == [2]


def test_a_small_difference_between_correlated_features_is_found():
    random = np.random.default_rng(0)
    X = random.uniform(size=(900, 1)) + 0.02 * random.normal(size=(900, 2))
    y = X[:, 0] > X[:, 1]
    assert classifier().fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.9


def test_minute_numbers_are_not_taken_for_zero():
    X, y = stripes(60)
    assert classifier().fit(X * 1e-60, y).score(X * 1e-60, y) > 0.95


def test_sparse_input_gives_the_dense_result():
    X, y = stripes()
    X[X < 0.4] = 0
    forms = [read_features(form).features for form in (X, sparse.csr_array(X))]
    assert_allclose(*(dl.Boosted().fit(form, as_labels(y), Training()).predict_mean(form) for form in forms))


def test_noise_stops_early_at_the_class_frequencies():
    random = np.random.default_rng(0)
    X, y = random.random((2000, 5)), random.choice(3, 2000, p=[0.6, 0.3, 0.1])
    model = classifier().fit(X[:1000], y[:1000])
    frequencies = np.bincount(y[:1000]) / 1000
    assert (
        -model.predict_distribution(X[1000:]).log_prob(y[1000:]).mean()
        < -1.01 * np.log(frequencies[y[1000:]]).mean()
    )
    assert len(model.history_) < 25


def test_evidence_follows_the_rows_behind_a_leaf():
    sizes = {"common": 1000, "rare": 20, "other": 1000}
    X = pd.DataFrame({"place": np.repeat(list(sizes), list(sizes.values()))})
    y = np.random.default_rng(0).random(2020) < X["place"].map({"common": 0.2, "rare": 0.9, "other": 0.5})
    prediction = classifier().fit(X, y).predict_distribution(X.iloc[[0, 1000]])
    common, rare = prediction.evidence
    assert prediction.mean[1, 1] > 0.7
    assert 200 < common < 2000
    assert rare < common / 4


@pytest.mark.parametrize("low, high", [(30, 30), (8, 120)])
def test_precision_is_learned_row_by_row(low, high):
    random = np.random.default_rng(0)
    X = np.column_stack([random.normal(size=1200), random.integers(2, size=1200)])
    concentration = softmax(np.outer(np.tanh(X[:, 0]), [1, 0, -1]), axis=1) * np.where(X[:, 1:], high, low)
    counts = random.multinomial(200, dl.Dirichlet(concentration).sample(1, random)[0])
    model = dl.CountRegressor("boosted").fit(X, counts)
    assert_allclose(model.predict_distribution([[0, 0], [0, 1]]).precision, [low, high], rtol=0.35)


def test_a_round_is_one_tree_for_any_number_of_classes():
    X, y = stripes(600, classes=40)
    model = classifier(bags=2).fit(X, y)
    trees = sum(len(forest.first_leaf) for forest in model.posterior_.bags[0])
    assert trees <= 3 * len(model.history_)
    assert np.mean(model.predict(X) == y) > 0.9


def test_threads_change_nothing_and_print_nothing(capfd):
    X, y = stripes()
    results = []
    for threads in (1, 3):
        token = parallel._threads.set(threads)
        results.append(classifier().fit(X, y).predict_distribution(X).variance)
        parallel._threads.reset(token)
    assert_array_equal(*results)
    assert capfd.readouterr() == ("", "")


def test_predicting_leaves_a_pickle_as_it_was():
    X, y = stripes()
    model = classifier().fit(X, y)
    before = len(pickle.dumps(model))
    model.predict(X)
    assert len(pickle.dumps(model)) == before


def test_running_out_of_rounds_warns():
    with pytest.warns(ConvergenceWarning, match="max_rounds"):
        classifier(max_rounds=12).fit(*stripes())


@pytest.mark.parametrize(
    "option, value", [("learning_rate", 0), ("leaves", 1), ("bags", 1), ("penalty", -1), ("patience", "long")]
)
def test_bad_options_are_named(option, value):
    with pytest.raises(ValueError, match=f"Boosted's {option}"):
        classifier(**{option: value}).fit(*stripes())


def test_rows_that_take_turns_all_teach(monkeypatch):
    monkeypatch.setattr("dirichlearn.engines.boosted.bag._WINDOW_CELLS", 1)
    X = np.repeat(
        [[0.0], [1.0], [2.0]], 4000, axis=0
    )  # in order, so that each of the two windows lacks a value
    counts = np.array([[80.0, 20.0], [50.0, 50.0], [20.0, 80.0]])[X[:, 0].astype(int)]
    targets = Counts(counts, 2, np.ones(12_000), np.arange(12_000))
    fold = folds(targets, 4, 0)[0]
    bag = Bag(Grounds([X], np.zeros(1, bool), Settings(0.5, 8, 1, 1e-3)), targets, fold, np.zeros(2), 0)
    bag.grow(0, 60, precision=1e6)
    assert_allclose(softmax(bag.held_out, axis=1), counts[fold.test] / 100, atol=0.01)
