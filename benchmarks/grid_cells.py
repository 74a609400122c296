"""The cells of the grid: their data, and what is timed on it."""

import resource
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd
from common import estimator, timed
from lightgbm import LGBMClassifier
from scipy.special import rel_entr, softmax
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

import dirichlearn as dl
from dirichlearn.tables import write_table

NEW_ROWS = 2000


class Cell(NamedTuple):
    interface: str  # "python", "command" or "peer"
    engine: str
    target: str
    rows: int
    classes: int
    features: int


def make_data(cell, seed=2028):
    """Training rows and targets, then new rows and their true probabilities.

    The truth is a small random network on at most 20 of the features. Shares scatter round it with a
    precision of five per class, and counts have totals of 50 to 500. Work on the engines uses other seeds.
    """
    random = np.random.default_rng([seed, cell.classes, cell.features])
    used = min(cell.features, 20)
    inner, outer = random.normal(size=(used, 8)) * 1.5 / used**0.5, random.normal(size=(8, cell.classes))
    X = random.normal(size=(NEW_ROWS + cell.rows, cell.features))
    truth = softmax(np.tanh(X[:, :used] @ inner) @ outer * 0.8, axis=1)
    if cell.target == "labels":
        y = (truth.cumsum(axis=1)[:, :-1] < random.random((len(X), 1))).sum(axis=1)
    else:
        y = random.gamma(truth * 5 * cell.classes)
        y /= y.sum(axis=1, keepdims=True)
        totals = random.integers(50, 500, len(X))
        y = random.multinomial(totals, y) if cell.target == "counts" else np.maximum(y, 1e-12)
    return X[NEW_ROWS:], y[NEW_ROWS:], X[:NEW_ROWS], truth[:NEW_ROWS]


def seconds(work):
    """The best of three runs, or one run where that is long."""
    first = timed(work)[1]
    return first if first > 0.1 else min(first, timed(work, 2)[1])


def divergence(truth, predicted, classes):
    """The mean KL divergence from the truth, with a small probability for classes that were never seen."""
    full = np.full(truth.shape, 1e-9)
    full[:, np.asarray(classes).astype(int)] += predicted
    return float(rel_entr(truth, full).sum(axis=1).mean())


def shared_steps(model, mean, data, save, load, path):
    X, y, new, truth = data
    result = {"fit": timed(lambda: model.fit(X, y))[1]}
    predicted, result["mean"] = timed(lambda: mean(new))
    if result["mean"] < 0.1:
        result["mean"] = seconds(lambda: mean(new))
    result["one row"] = timed(lambda: mean(new[:1]), 5)[1]
    result["save"], result["load"] = seconds(lambda: save(model, path)), seconds(lambda: load(path))
    return result | {"file": path.stat().st_size / 1e6, "kl": divergence(truth, predicted, model.classes_)}


def python(cell, folder):
    labels = cell.target == "labels"
    options = {"classes": range(cell.classes)} if labels else {}
    model, data = estimator(cell.target, engine=cell.engine, **options), make_data(cell)
    mean = model.predict_proba if labels else model.predict
    result = shared_steps(model, mean, data, dl.save, dl.load, folder / "model")
    prediction, result["distribution"] = timed(lambda: model.predict_distribution(data[2]))
    (low, high), result["intervals"] = timed(lambda: prediction.interval(0.9))
    result["coverage"] = float(np.mean((low <= data[3]) & (data[3] <= high)))
    if cell.target == "counts":
        result["count intervals"] = timed(lambda: prediction.counts(200).interval(0.9))[1]
    return result


def peer(cell, folder):
    """The usual tool of the engine's family, on its defaults. These learn labels alone."""
    points = min(cell.rows, 1000)
    model = {
        "linear": LogisticRegression(),
        "boosted": LGBMClassifier(verbose=-1),
        "gp": make_pipeline(Nystroem(n_components=points, random_state=0), LogisticRegression()),
        "kernel": KNeighborsClassifier(50, n_jobs=-1),
        "neural": MLPClassifier(early_stopping=cell.rows > 100 * cell.classes, random_state=0),
    }[cell.engine]
    warnings.simplefilter("ignore")
    return shared_steps(
        model, model.predict_proba, make_data(cell), joblib.dump, joblib.load, folder / "model"
    )


def command(cell, folder):
    """Whole commands on CSV files, from the start of the process."""
    X, y, new, _ = make_data(cell)
    names = [f"x{i}" for i in range(cell.features)]
    targets = pd.DataFrame(y).add_prefix("y")
    write_table([pd.DataFrame(X.round(5), columns=names).join(targets)], folder / "train.csv")
    write_table([pd.DataFrame(new.round(5), columns=names)], folder / "new.csv")
    target = ["--label" if cell.target == "labels" else f"--{cell.target}", ",".join(targets.columns)]
    commands = {
        "fit": ["fit", "train.csv", *target, "--engine", cell.engine, "-o", "model"],
        "predict": ["predict", "model", "new.csv", "-o", "out.csv"],
    }

    def run(arguments):
        done = subprocess.run(
            [sys.executable, "-m", "dirichlearn", *arguments], cwd=folder, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(done.stderr)

    return {name: timed(lambda: run(arguments))[1] for name, arguments in commands.items()}  # noqa: B023


def measure(cell):
    """The seconds that each step takes in a cell, with its warnings and the peak megabytes of the process."""
    steps = {"python": python, "peer": peer, "command": command}[cell.interface]
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(record=True) as caught:
        result = steps(cell, Path(folder))
    who = resource.RUSAGE_CHILDREN if cell.interface == "command" else resource.RUSAGE_SELF
    return result | {
        "peak": resource.getrusage(who).ru_maxrss // 1024,
        "warnings": [str(w.message) for w in caught],
    }
