import time
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax

import dirichlearn as dl
from dirichlearn import parallel
from dirichlearn.engines import Engine, Posterior, narrowing
from dirichlearn.engines.auto.pooling import fit_weights, pooled
from dirichlearn.targets import Counts, Labels


def draw(truth, random):
    return random.multinomial(1, truth).argmax(axis=1)


def opinion(logits, evidence=100.0):
    return dl.Prediction.from_evidence(softmax(logits, axis=1), np.full(len(logits), evidence), 50.0)


@pytest.mark.parametrize("kind", ["labels", "counts"])
def test_weights_recover_the_true_pool_and_drop_noise(kind):
    random = np.random.default_rng(0)
    logits = random.normal(size=(3, 4000, 3))
    truth = softmax(0.9 * logits[0] + 0.4 * logits[1], axis=1)
    values = draw(truth, random) if kind == "labels" else random.multinomial(20, truth).astype(float)
    targets = (Labels if kind == "labels" else Counts)(values, 3, np.ones(4000), np.arange(4000))
    weights = fit_weights([opinion(part) for part in logits], targets, np.full(3, 1 / 3))
    assert_allclose(weights, [0.9, 0.4, 0], atol=0.06)
    assert weights[2] == 0


def test_few_rows_leave_the_weights_near_equal():
    y = np.arange(4) % 2
    right, wrong = opinion(0.3 * np.eye(2)[y]), opinion(-0.3 * np.eye(2)[y])
    weights = fit_weights([right, wrong], Labels(y, 2, np.ones(4), np.arange(4)), np.full(2, 0.5))
    assert 0.3 < weights[1] < weights[0] < 0.7


def test_the_pool_is_a_weighted_product_and_disagreement_lowers_its_evidence():
    first, second, base = (
        opinion(np.array([[1.0, 0, -1]])),
        opinion(np.array([[-1.0, 0, 2]])),
        [0.5, 0.3, 0.2],
    )
    blend = pooled([first, second], np.array([0.5, 0.3]), np.array(base))
    product = first.mean**0.5 * second.mean**0.3 * np.power(base, 0.2)
    assert_allclose(blend.mean, product / product.sum())
    assert blend.evidence < 10 < 100 <= pooled([first, first], np.array([0.5, 0.5]), np.array(base)).evidence


def test_a_useless_engine_is_dropped_and_the_table_says_so():
    X, y = dl.datasets.make_rings(300)
    model = dl.DirichletClassifier("auto").fit(X, y)
    table = model.blend_
    assert list(table.index) == ["linear", "gp", "boosted", "(blend)", "(no features)"]
    assert table.loc["linear", "weight"] == 0
    assert table.loc["gp", "weight"] > 0.5
    assert table.loc["(blend)", "log_loss"] < 1.02 * table["log_loss"][:3].min()
    assert table.loc["(no features)", "log_loss"] == pytest.approx(np.log(4))
    assert [m.posterior is None for m in model.posterior_.members] == list(table["weight"][:3] == 0)
    assert {stage.split(":")[0] for stage in model.history_["stage"]} == {"linear", "boosted", "gp"}


def test_trees_that_cannot_catch_up_are_cut_short():
    X, y = dl.datasets.make_rings(200)
    slow, steps = dl.Boosted(learning_rate=0.02), []
    dl.DirichletClassifier(dl.Auto(["gp", slow]), callback=steps.append).fit(X, y)
    assert 30 <= sum(step.stage == "boosted: boosting" for step in steps) < 40


def test_other_engines_have_no_blend():
    assert not hasattr(dl.DirichletClassifier("linear").fit(*dl.datasets.make_rings()), "blend_")


def test_listed_engines_keep_their_options_through_a_file(tmp_path):
    X, y = dl.datasets.make_rings(80)
    model = dl.DirichletClassifier(dl.Auto([dl.Boosted(leaves=2), dl.Boosted(), "linear"])).fit(X, y)
    dl.save(model, tmp_path / "model")
    loaded = dl.load(tmp_path / "model")
    assert list(loaded.blend_.index[:3]) == ["boosted 1", "boosted 2", "linear"]
    assert loaded.engine.engines[0].leaves == 2
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_noise_gives_the_class_frequencies():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(4500, 8)), random.choice(3, 4500, p=[0.6, 0.3, 0.1])
    prediction = dl.DirichletClassifier("auto").fit(X[:500], y[:500]).predict_distribution(X[500:])
    assert prediction.log_prob(y[500:]).mean() > 1.01 * np.log(np.bincount(y[:500])[y[500:]] / 500).mean()


def test_evidence_falls_in_a_hole_even_without_the_gp():
    random = np.random.default_rng(0)
    y = np.arange(300) % 2
    X = 10 * y[:, None] + 0.3 * random.normal(size=(300, 3))
    model = dl.DirichletClassifier(dl.Auto(["boosted"])).fit(X, y)
    near, hole, beyond = model.predict_distribution([[0, 0, 0], [0, 10, 0], [0, 0, -100]]).evidence
    assert near > 20 * max(hole, beyond)


def test_a_small_far_cluster_of_training_rows_is_not_new():
    random = np.random.default_rng(0)
    X = random.normal(size=(6000, 2))
    X[:3], X[3:6] = X[:3] / 10 + [30, 0], X[3:6] / 10 + [0, 30]
    model = dl.DirichletClassifier(dl.Auto(["constant"])).fit(X, np.arange(6000) % 2)
    *clusters, corner = model.predict_distribution([[30, 0], [0, 30], [30, 30]]).evidence
    assert min(clusters) > 1000 > 10 > corner


@pytest.mark.parametrize("engine", ["auto", "boosted"])
def test_sparse_tables_too_wide_to_encode_are_narrowed(engine, monkeypatch):
    monkeypatch.setattr(narrowing, "MOST_COLUMNS", 10)
    random = np.random.default_rng(0)
    y = np.arange(100) % 2
    X = sparse.hstack([sparse.random_array((100, 21_000), density=1e-4, rng=random), y[:, None]]).tocsr()
    model = dl.DirichletClassifier(engine).fit(X[:80], y[:80])
    assert model.score(X[80:], y[80:]) == 1
    assert_allclose(model.predict_distribution(X).mean, model.predict_proba(X))


@dataclass(frozen=True, eq=False)
class Even(Posterior):
    def predict(self, features):
        return opinion(np.zeros((len(features), 4)))


class Endless(Engine):
    """Trains until it is stopped, and moves a clock on by `seconds` a step."""

    def __init__(self, clock, seconds):
        self.clock, self.seconds = clock, seconds

    def fit(self, features, targets, training):
        with training.stage("endless", 1000) as stage:
            while stage.running:
                self.clock(self.seconds)
                stage.record(1.0)
        return Even()


@pytest.fixture
def clock(monkeypatch):
    passed = []
    monkeypatch.setattr(time, "monotonic", lambda: sum(passed))
    return lambda seconds=0: passed.append(seconds) or sum(passed)


def test_a_time_budget_is_shared_and_kept(clock):
    model = dl.DirichletClassifier(dl.Auto([Endless(clock, 1), Endless(clock, 1)], time_budget=100))
    steps = model.fit(*dl.datasets.make_rings()).history_["stage"].value_counts()
    assert len(steps) == 2
    assert steps.min() > 30
    assert clock() <= 100


def test_an_engine_that_cannot_start_in_time_is_left_out(clock):
    model = dl.DirichletClassifier(dl.Auto([Endless(clock, 50), "gp"], time_budget=10))
    weight, log_loss = model.fit(*dl.datasets.make_rings()).blend_.loc["gp"]
    assert weight == 0
    assert np.isnan(log_loss)


def test_threads_do_not_change_the_result():
    data = dl.datasets.make_regions(120)
    results = []
    for threads in (1, 3):
        token = parallel._threads.set(threads)
        results.append(dl.CountRegressor("auto").fit(data.X, data.counts).predict_distribution(data.X))
        parallel._threads.reset(token)
    assert_array_equal(*(result.shares().concentration for result in results))


def test_two_rows_lean_the_right_way():
    model = dl.DirichletClassifier("auto").fit([[0], [1]], ["a", "b"])
    assert list(model.predict([[0], [1]])) == ["a", "b"]
    assert model.predict_proba([[0]]).max() < 0.9


@pytest.mark.parametrize(
    "options, message",
    [
        ({"engines": "gp"}, "Give a list"),
        ({"engines": []}, "Give a list"),
        ({"engines": ["gp", "bosted"]}, "boosted"),
        ({"time_budget": 0}, "time_budget"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        dl.DirichletClassifier(dl.Auto(**options)).fit(*dl.datasets.make_rings())


def test_a_spent_budget_does_not_flatter_the_linear_engine():
    random = np.random.default_rng(0)
    X = random.normal(size=(1300, 450))
    y = X[:, :30].sum(axis=1) / 3 > random.logistic(size=1300)
    model = dl.DirichletClassifier(dl.Auto(time_budget=1e-3)).fit(X[:300], y[:300])
    assert -model.predict_distribution(X[300:]).log_prob(y[300:]).mean() < 0.75
