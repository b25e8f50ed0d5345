"""scikit-learn's estimators as skl2onnx exports them, in `turnout.ort` and in ONNX Runtime."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnxruntime
import skl2onnx
from sklearn import datasets, ensemble, linear_model, naive_bayes, neighbors, neural_network, svm
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import turnout.ort

from ..harness import Call, Contest, Entry, by_largest
from ..settings import CORES, Settings

BATCHES = (1, 1000)
TOLERANCE = 1e-4
ESTIMATORS: dict[str, Callable[[], Any]] = {
    "logistic-regression": lambda: make_pipeline(
        SimpleImputer(), StandardScaler(), linear_model.LogisticRegression()
    ),
    "ridge": linear_model.Ridge,
    "linear-svc": svm.LinearSVC,
    "svc": lambda: make_pipeline(PCA(10), svm.SVC()),
    "svr": svm.SVR,
    "naive-bayes": naive_bayes.GaussianNB,
    "neighbors": neighbors.KNeighborsClassifier,
    "perceptron": lambda: neural_network.MLPClassifier(learning_rate_init=0.05, tol=1e-2),
    "decision-tree": DecisionTreeClassifier,
    "forest-classifier": ensemble.RandomForestClassifier,
    "forest-regressor": functools.partial(ensemble.RandomForestRegressor, max_depth=10),
    "boosting-classifier": ensemble.GradientBoostingClassifier,
    "boosting-regressor": functools.partial(ensemble.GradientBoostingRegressor, max_depth=6),
}


@functools.lru_cache(maxsize=1)
def exported(name: str, has_maps: bool) -> tuple[bytes, Any]:
    """The model, and samples that it has not seen."""
    np.random.seed(0)
    estimator = ESTIMATORS[name]()
    x, y = datasets.make_classification(2500, n_informative=10, n_classes=3, random_state=0)
    x = x.astype(np.float32)
    last = estimator[-1] if hasattr(estimator, "steps") else estimator
    classifies = last.__sklearn_tags__().estimator_type == "classifier"
    y = np.array(["red", "amber", "green"])[y] if classifies else y + x[:, 0] * x[:, 1]
    estimator.fit(x[:1500], y[:1500])
    options = (
        {id(last): {"zipmap": False}} if hasattr(last, "predict_proba") and not has_maps else {}
    )
    return skl2onnx.to_onnx(estimator, x[:1], options=options).SerializeToString(), x[1500:]


def distance(found: list[Any], expected: list[Any]) -> float:
    def of_one(found: Any, expected: Any) -> float:
        if isinstance(expected, list):  # of maps from labels to scores
            keys = list(expected[0])
            found, expected = (
                [[row[key] for key in keys] for row in each] for each in (found, expected)
            )
        elif expected.dtype == object:
            return float(np.mean(found != expected))
        return by_largest(found, expected)

    return max(map(of_one, found, expected))


def contest(name: str, batch: int, device: str, has_maps: bool) -> Contest:
    model, samples = exported(name, has_maps)

    def side(runtime: Any, provider: str) -> Call:
        options = runtime.SessionOptions()
        options.intra_op_num_threads = CORES
        session = runtime.InferenceSession(model, options, providers=[provider])
        feed = {session.get_inputs()[0].name: samples[:batch]}
        return lambda: session.run(None, feed)

    ours = {"cpu": "CPU", "cuda": "CUDA", "vulkan": "Vulkan"}[device.partition(":")[0]]
    peers = {"onnxruntime": side(onnxruntime, "CPUExecutionProvider")}
    return Contest(side(turnout.ort, f"{ours}ExecutionProvider"), peers, TOLERANCE, distance)


def estimators(device: str, settings: Settings) -> Iterator[Entry]:
    """A timed model has no ZipMap, since making Python's dicts would be most of the time."""
    for name in ESTIMATORS:
        for batch in BATCHES:
            make = functools.partial(contest, name, batch, device, has_maps=not settings.rounds)
            yield Entry(f"{name}-b{batch}", make)
