"""Summaries, robust errors, tests, residuals and effects, against statsmodels and plain formulas."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax
from sklearn.exceptions import NotFittedError
from statsmodels.stats.multitest import multipletests

import dirichlearn as dl
from dirichlearn.engines.linear.covariance import DiagonalCovariance, Rotation

PLAIN = dl.Linear(penalty=0)
NUMBERS = ["estimate", "std_error", "z", "p", "low", "high"]


@pytest.fixture(scope="module")
def table():
    """Features, the same as a matrix with dummies, labels, and counts."""
    random = np.random.default_rng(0)
    X = pd.DataFrame({"site": random.choice(list("pqr"), 400), "age": random.normal(50, 10, 400)})
    matrix = np.column_stack([np.ones(400), X["site"] == "q", X["site"] == "r", X["age"]])
    mean = softmax(matrix @ [[0, -2, 1], [0, 0.5, 0], [0, -0.5, 0.8], [0, 0.04, -0.03]], axis=1)
    draws = random.gamma(8 * mean)
    counts = random.multinomial(25, draws / draws.sum(axis=1, keepdims=True))
    labels = random.multinomial(1, mean).argmax(axis=1)
    return X, matrix, labels, pd.DataFrame(counts, columns=["ant", "bee", "cow"])


def test_labels_equal_statsmodels(table):
    X, matrix, labels, _ = table
    model, peer = dl.DirichletClassifier(PLAIN).fit(X, labels), sm.MNLogit(labels, matrix).fit(disp=0)
    summary = model.summary(level=0.9)
    assert list(summary.coefficients) == ["class", "term", *NUMBERS]
    assert summary.coefficients["term"].tolist() == ["(intercept)", "site[q]", "site[r]", "age"] * 2
    assert summary.coefficients["class"].tolist() == [1] * 4 + [2] * 4
    columns = [part.T.ravel() for part in (peer.params, peer.bse, peer.tvalues, peer.pvalues)]
    wanted = np.column_stack([*columns, peer.conf_int(0.1).reshape(-1, 2)])
    assert_allclose(summary.coefficients[NUMBERS], wanted, rtol=2e-3, atol=1e-5)
    assert_allclose(summary.covariance, peer.cov_params(), rtol=1e-3, atol=1e-7)
    assert (summary.log_likelihood, summary.aic, summary.bic) == pytest.approx((peer.llf, peer.aic, peer.bic))
    at = [1, 2, 5, 6]
    statistic = columns[0][at] @ np.linalg.solve(peer.cov_params()[np.ix_(at, at)], columns[0][at])
    found = summary.wald_tests.set_index("term").loc["site"]
    assert found.tolist() == pytest.approx([statistic, 4, stats.chi2.sf(statistic, 4)], rel=2e-3)
    margins, effects = peer.get_margeff(), model.effects(X, "age")
    assert_allclose(effects["effect"], margins.margeff[-1], rtol=1e-4)
    assert_allclose(effects["std_error"], margins.margeff_se[-1], rtol=1e-3)
    assert_allclose(effects["high"] - effects["effect"], 1.96 * effects["std_error"], rtol=1e-3)


@pytest.mark.parametrize("errors", ["robust", "cluster", "auto"])
def test_sandwich_errors_equal_statsmodels_on_repeated_rows(table, errors):
    X, matrix, labels, _ = table
    rows = np.random.default_rng(1).integers(0, 400, 900)
    groups = None if errors == "robust" else rows % 37
    model = dl.DirichletClassifier(dl.Linear(0, errors=errors)).fit(
        X.iloc[rows], labels[rows] == 1, groups=groups
    )
    options = {"cov_type": "cluster", "cov_kwds": {"groups": groups, "use_correction": False}}
    peer = sm.Logit(labels[rows] == 1, matrix[rows]).fit(
        disp=0, **{"cov_type": "HC0"} if groups is None else options
    )
    summary = model.summary()
    assert_allclose(summary.covariance, peer.cov_params() * (1 if groups is None else 37 / 36), rtol=2e-3)
    assert summary.bic == pytest.approx(peer.bic)
    z = summary.coefficients["z"].abs()
    assert_allclose(
        summary.coefficients["p"], 2 * (stats.norm.sf(z) if groups is None else stats.t.sf(z, 36))
    )
    assert summary.wald_tests["p"].iloc[-1] == pytest.approx(summary.coefficients["p"].iloc[-1])


def test_clusters_stay_whole_across_blocks():
    random = np.random.default_rng(0)
    x, groups = random.normal(size=(20_000, 1)), random.integers(0, 50, 20_000)
    y = x[:, 0] + random.normal(size=50)[groups] + random.logistic(size=20_000) > 0
    found = dl.DirichletClassifier(PLAIN).fit(x, y, groups=groups).summary().covariance
    options = {"cov_type": "cluster", "cov_kwds": {"groups": groups, "use_correction": False}}
    assert_allclose(
        found, sm.Logit(y, sm.add_constant(x)).fit(disp=0, **options).cov_params() * 50 / 49, rtol=5e-3
    )


def test_a_weight_is_a_number_of_rows(table):
    X, _, _, counts = table
    once = dl.CountRegressor(PLAIN).fit(X, counts).summary()
    four = dl.CountRegressor(PLAIN).fit(X, counts, np.full(400, 4)).summary()
    assert_allclose(four.coefficients["estimate"], once.coefficients["estimate"], atol=1e-6)
    assert_allclose(four.coefficients["std_error"], once.coefficients["std_error"] / 2, rtol=1e-4)
    assert four.bic == pytest.approx(9 * np.log(1600) - 8 * once.log_likelihood)


@pytest.mark.parametrize("penalty", [0, "auto"])
def test_the_table_reproduces_the_predictions_for_any_reference(table, penalty):
    X, matrix, _, counts = table
    model = dl.CountRegressor(dl.Linear(penalty, reference="bee", precision_features="site")).fit(X, counts)
    prediction = model.predict_distribution(X)
    for reference, shown in (None, [0, 2]), ("cow", [0, 1]), ("(mean)", [0, 1, 2]):
        summary = model.summary(reference=reference)
        estimates, logits = summary.coefficients["estimate"].to_numpy(), np.zeros((400, 3))
        logits[:, shown] = matrix @ estimates[:-3].reshape(-1, 4).T
        assert_allclose(softmax(logits, axis=1), prediction.mean)
        assert_allclose(np.exp(matrix[:, :3] @ estimates[-3:]), prediction.precision)
        assert summary.coefficients["class"].tolist()[-3:] == ["(precision)"] * 3
        assert_allclose(summary.wald_tests["statistic"], model.summary().wald_tests["statistic"])
        assert ("penalised" in str(summary)) == (penalty == "auto")


def test_the_variance_of_a_prediction_follows_from_the_covariance(table):
    X, matrix, _, counts = table
    model = dl.CountRegressor(PLAIN).fit(X, counts)
    summary = model.summary()
    draws = np.random.default_rng(0).multivariate_normal(
        summary.coefficients["estimate"], summary.covariance, 20_000
    )
    logits = np.einsum("dkj,nj->dnk", draws[:, :-1].reshape(-1, 2, 4), matrix[:5])
    wanted = softmax(np.pad(logits, [(0, 0), (0, 0), (1, 0)]), axis=2).var(axis=0)
    assert_allclose(model.predict_distribution(X[:5]).variance, wanted, rtol=0.05)


def test_false_discoveries_are_controlled_within_each_term(table):
    X, _, _, counts = table
    tests = dl.CountRegressor(PLAIN).fit(X, counts).summary(reference="(mean)").class_tests
    assert len(tests) == 9
    for _, part in tests.groupby("term"):
        assert_allclose(part["q"], multipletests(part["p"], method="fdr_bh")[1])


def test_likelihood_ratio_tests(table):
    X, matrix, labels, counts = table
    small, large = (
        dl.DirichletClassifier(PLAIN).fit(X[names], labels) for names in (["age"], ["site", "age"])
    )
    null, full = (sm.MNLogit(labels, columns).fit(disp=0).llf for columns in (matrix[:, [0, 3]], matrix))
    wanted = 2 * (full - null), 4, stats.chi2.sf(2 * (full - null), 4)
    assert dl.likelihood_ratio_test(small, large)[1:] == pytest.approx(wanted)
    for other, message in [
        (dl.DirichletClassifier("linear").fit(X, labels), "penalty=0"),
        (dl.DirichletClassifier(PLAIN).fit(X[1:], labels[1:]), "different targets"),
        (dl.CountRegressor(PLAIN).fit(X, counts), "different targets"),
        (dl.DirichletClassifier(PLAIN).fit(X[["site"]], labels), "not nested"),
        (dl.DirichletClassifier(PLAIN).fit(X, labels, groups=np.arange(400) // 4), "clustered"),
    ]:
        with pytest.raises(ValueError, match=message):
            dl.likelihood_ratio_test(small, other)


def test_the_overdispersion_test_has_the_boundary_null():
    random = np.random.default_rng(3)
    successes = random.binomial(20, random.beta(30, 50, 100))
    y = np.column_stack([20 - successes, successes])
    model = dl.CountRegressor(PLAIN).fit(np.ones((100, 1)), y)
    summary, share = model.summary(), successes.mean() / 20
    logit, log_precision = summary.coefficients["estimate"]
    shapes = softmax([logit, 0]) * np.exp(log_precision)
    statistic = 2 * np.sum(
        stats.betabinom.logpmf(successes, 20, *shapes) - stats.binom.logpmf(successes, 20, share)
    )
    assert summary.overdispersion[1:] == pytest.approx((statistic, 1, stats.chi2.sf(statistic, 1) / 2))
    assert "never vary: x0" in str(summary)
    tarone = (np.sum((successes - 20 * share) ** 2) / (share * (1 - share)) - 2000) / np.sqrt(
        2 * 100 * 20 * 19
    )
    common = dl.CountRegressor(dl.Linear(0, parametrisation="common")).fit(np.ones((100, 1)), y).summary()
    assert common.overdispersion.p == pytest.approx(stats.norm.sf(tarone), rel=1e-4)


@pytest.mark.parametrize("options", [{}, {"penalty": 0, "errors": "robust"}, {"solver": "lbfgs"}])
def test_a_loaded_model_has_the_same_summary(table, tmp_path, options):
    X, _, _, counts = table
    model = dl.CountRegressor(dl.Linear(reference="cow", **options)).fit(X, counts)
    dl.save(model, tmp_path / "model")
    assert str(dl.load(tmp_path / "model").summary()) == str(model.summary())


def test_names_stay_text_in_a_notebook(table):
    X, _, _, counts = table
    names = {"age": "<script>", "ant": "<i>", "bee": "<u>"}
    page = (
        dl.CountRegressor("linear")
        .fit(X.rename(columns=names), counts.rename(columns=names))
        .summary()
        ._repr_html_()
    )
    assert "&lt;script&gt;" in page
    assert not any(name in page for name in names.values())


def test_other_engines_say_which_has_a_summary(table):
    X, _, labels, _ = table
    with pytest.raises(NotFittedError):
        dl.DirichletClassifier("linear").summary()
    model = dl.DirichletClassifier("constant").fit(X, labels)
    assert not hasattr(model, "summary")
    with pytest.raises(ValueError, match="engine='linear'"):
        model.summary()


def test_residuals(table):
    X, _, _, counts = table
    model = dl.CountRegressor(PLAIN).fit(X, counts)
    prediction, rows = model.predict_distribution(X[5:]), counts[5:].copy()
    rows.iloc[-1] = 0
    peer = stats.dirichlet_multinomial(prediction.mean * prediction.precision[:, None], 25)
    pearson = model.residuals(X[5:], rows)
    assert_allclose(pearson[:-1], ((rows - peer.mean()) / np.sqrt(peer.var()))[:-1])
    assert pearson.iloc[-1].isna().all()
    assert pearson.index.equals(rows.index)
    assert_allclose(model.residuals(X[5:], rows, "response")[:-1], (rows / 25 - prediction.mean)[:-1])


@pytest.mark.parametrize("engine", ["linear", "gp"])
def test_effects_are_average_changes_in_the_predictions(table, engine):
    X, _, _, counts = table
    X, counts = X[:120].assign(flag=np.arange(120) % 2 == 0), counts[:120]
    model, weights = dl.CountRegressor(engine).fit(X, counts), np.arange(120.0)

    def average(**changes):
        return np.average(model.predict(X.assign(**changes)), axis=0, weights=weights)

    found = model.effects(X, sample_weight=weights).set_index(["feature", "change"]).sort_index()
    assert_allclose(found.loc[("site", "p to r"), "effect"], average(site="r") - average(site="p"))
    assert_allclose(found.loc[("flag", "0 to 1"), "effect"], average(flag=True) - average(flag=False))
    slope = (average(age=X["age"] + 1) - average(age=X["age"] - 1)) / 2
    assert_allclose(found.loc[("age", "per unit"), "effect"], slope, atol=2e-4)
    assert found["low"].notna().all() if engine == "linear" else found["low"].isna().all()
    for change, wanted in (
        (10, average(age=X["age"] + 10) - average()),
        ((30, 60), average(age=60) - average(age=30)),
    ):
        assert_allclose(model.effects(X, {"age": change}, sample_weight=weights)["effect"], wanted)
    with pytest.raises(ValueError, match="Did you mean 'age'"):
        model.effects(X, ["agee"])
    with pytest.raises(ValueError, match="Give a pair from 'p', 'q', 'r'"):
        model.effects(X, {"site": 1})


@pytest.mark.parametrize("idle", [0, 4])
def test_a_rotated_covariance_times_vectors_is_the_dense_product(idle):
    random = np.random.default_rng(0)
    rotation = Rotation(np.arange(1, 8), np.linalg.qr(random.normal(size=(7, 7)))[0], idle)
    first, second = random.random((2, 9, 3)) + np.array([0, 30])[:, None, None]
    first[0] = second[0]
    first[1 : 1 + idle] = second[1 : 1 + idle] = 0.0
    covariance = DiagonalCovariance.invert(rotation, first, second, np.full(9, 2.0), np.arange(0), np.ones(3))
    vectors = random.normal(size=(9, 3))
    quadratic = np.diagonal(covariance.logit_variance(vectors.T))  # v' C v, by way of the rows
    assert_allclose(np.sum(vectors * covariance.times(vectors), axis=0), quadratic)
