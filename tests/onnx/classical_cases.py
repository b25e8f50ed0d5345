"""Single operators of ai.onnx.ml with random attributes, each with an input."""

from typing import NamedTuple

import numpy as np
from onnx import helper, numpy_helper

random = np.random.default_rng(0)
FEATURES = 4
TESTS = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]
# Few values, so that many samples lie on a threshold.
LEVELS = np.array([-np.inf, -1, -0.5, 0, 0.5, 1, np.inf])


class Case(NamedTuple):
    operator: str
    x: np.ndarray
    attributes: dict
    results: tuple = (np.float32,)

    def model(self):
        kind = helper.np_dtype_to_tensor_dtype
        names = [f"y{i}" for i in range(len(self.results))]
        node = helper.make_node(self.operator, ["x"], names, domain="ai.onnx.ml", **self.attributes)
        x = helper.make_tensor_value_info("x", kind(self.x.dtype), ["n", *self.x.shape[1:]])
        outputs = [
            helper.make_tensor_value_info(name, kind(np.dtype(dtype)), None)
            for name, dtype in zip(names, self.results, strict=True)
        ]
        version = {"TreeEnsemble": 5, "LabelEncoder": 4}.get(self.operator, 3)
        opsets = [helper.make_opsetid("ai.onnx.ml", version), helper.make_opsetid("", 18)]
        graph = helper.make_graph([node], "classical", [x], outputs)
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def normal(*shape):
    return random.standard_normal(shape).astype(np.float32)


def floats(count):
    return normal(count).tolist()


def levels(dtype=np.float32):
    return random.choice([*LEVELS, np.nan], (200, FEATURES)).astype(dtype)


def classifier(operator, x, **attributes):
    return Case(operator, x, attributes, (np.int64, np.float32))


def trees(role, targets, weight=random.standard_normal):
    """Five trees of uneven depth. Each leaf votes for all `targets`."""
    nodes, votes = [], []

    def grow(tree, depth, first):
        row = [tree, len(nodes) - first, "LEAF", 0, 0.0, 0, 0, 0]
        nodes.append(row)
        if depth == 5 or random.random() < 0.2 * (depth > 0):
            votes.extend([tree, row[1], target, float(weight())] for target in targets)
            return row[1]
        test = f"BRANCH_{random.choice(TESTS)}", int(random.integers(FEATURES))
        row[2:6] = *test, float(random.choice(LEVELS)), int(random.integers(2))
        row[6:] = grow(tree, depth + 1, first), grow(tree, depth + 1, first)
        return row[1]

    for tree in range(5):
        grow(tree, 0, len(nodes))
    of_nodes = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids"
    names = [f"nodes_{name}" for name in (*of_nodes.split(), "falsenodeids")]
    names += [f"{role}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    return dict(zip(names, [*zip(*nodes, strict=True), *zip(*votes, strict=True)], strict=True))


def newer_trees(dtype, **attributes):
    """Two chains with every test, and sets. ONNX Runtime tests only integers for membership."""
    modes = [6, 0, 6, 1, 2, 3, 6, 4, 5, 6]
    count, is_last = len(modes), [i in (4, 9) for i in range(len(modes))]
    sets = [[-1], [1, 7, 0], [2, 1], [0, -1, 1, 5, -3]]
    tensors = {
        "nodes_modes": np.array(modes, np.uint8),
        "nodes_splits": random.choice(LEVELS[1:-1], count).astype(dtype),
        "membership_values": np.array([x for each in sets for x in (*each, np.nan)], dtype),
        "leaf_weights": random.standard_normal(2 * count).astype(dtype),
    }
    attributes |= {name: numpy_helper.from_array(array) for name, array in tensors.items()}
    attributes |= {
        "nodes_featureids": [i % FEATURES for i in range(count)],
        "nodes_truenodeids": list(range(count)),
        "nodes_trueleafs": [1] * count,
        "nodes_falsenodeids": [count + i if is_last[i] else i + 1 for i in range(count)],
        "nodes_falseleafs": [*map(int, is_last)],
        "nodes_missing_value_tracks_true": [1, 0, 0, 1, 0, 1, 0, 1, 0, 1],
        "leaf_targetids": [i % 2 for i in range(2 * count)],
    }
    return Case(
        "TreeEnsemble",
        np.trunc(levels(dtype)),
        {"tree_roots": [0, 5], "n_targets": 2, **attributes},
        (dtype,),
    )


def machine(classes, kernel, **attributes):
    sizes, duels = [3, 1, 2, 4][:classes], classes * (classes - 1) // 2
    return classifier(
        "SVMClassifier",
        normal(300, FEATURES) * 2,
        classlabels_ints=[7, 3, 5, 1][:classes],
        vectors_per_class=sizes,
        support_vectors=floats(sum(sizes) * FEATURES),
        coefficients=floats(sum(sizes) * (classes - 1)) if classes > 2 else [0.4, 0.3, 0.3, -1.0],
        rho=(normal(duels) / 50).tolist(),
        kernel_type=kernel,
        kernel_params=[0.3, 0.5, 3.0],
        **{name: floats(duels) for name in attributes},
    )


def linear(scores, labels, **attributes):
    weights = {"coefficients": floats(scores * FEATURES), "intercepts": floats(scores)}
    x = normal(50, FEATURES)
    return classifier("LinearClassifier", x, classlabels_ints=labels, **weights, **attributes)


def voting(labels, targets, **attributes):
    forest = trees("class", targets, attributes.pop("weight", random.standard_normal))
    return classifier(
        "TreeEnsembleClassifier", levels(), classlabels_int64s=labels, **forest, **attributes
    )


def support_regressor(**attributes):
    return Case("SVMRegressor", normal(50, FEATURES), {"rho": [0.1], **attributes})


INTEGERS = random.integers(-2, 6, (30, 2))
SUPPORTS = {"n_supports": 3, "support_vectors": floats(3 * FEATURES), "coefficients": floats(3)}
CLASSICAL = {
    **{
        f"linear {name}": linear(3, [4, 2, 9], post_transform=name)
        for name in ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")
    },
    "linear with one score": linear(1, [4, 2]),
    "linear regressor": Case(
        "LinearRegressor",
        INTEGERS.astype(np.float32),
        {"coefficients": floats(6), "intercepts": floats(3), "targets": 3},
    ),
    **{f"machine {name}": machine(4, name) for name in ("LINEAR", "POLY", "RBF", "SIGMOID")},
    "machine of two classes": machine(2, "RBF"),
    **{f"chances of {n}": machine(n, "RBF", prob_a=True, prob_b=True) for n in (2, 4)},
    "support regressor": support_regressor(
        **SUPPORTS, kernel_type="RBF", kernel_params=[0.2, 0.0, 0.0]
    ),
    "one class": support_regressor(**SUPPORTS, one_class=1, kernel_params=[0.0] * 3),
    "primal regressor": support_regressor(coefficients=floats(FEATURES), kernel_params=[0.0] * 3),
    **{
        f"trees {name}": Case(
            "TreeEnsembleRegressor",
            levels(),
            {"n_targets": 2, "aggregate_function": name, "base_values": floats(2)}
            | trees("target", [0, 1]),
        )
        for name in ("SUM", "AVERAGE", "MIN", "MAX")
    },
    "votes": voting([5, 1, 3], [0, 1, 2], post_transform="SOFTMAX", base_values=floats(3)),
    "a probability": voting([0, 1], [0], weight=lambda: random.random() / 5),
    "a margin": voting([0, 1], [0], post_transform="LOGISTIC", base_values=[0.2]),
    "newer trees": newer_trees(np.float32),
    "newer trees in f64": newer_trees(np.float64, aggregate_function=0),
    "scaler": Case("Scaler", INTEGERS, {"offset": floats(2), "scale": floats(2)}),
    **{
        f"norm {name}": Case("Normalizer", np.maximum(INTEGERS, 0), {"norm": name})
        for name in ("MAX", "L1", "L2")
    },
    "imputer": Case(
        "Imputer",
        levels(),
        {"imputed_value_floats": floats(FEATURES), "replaced_value_float": np.nan},
    ),
    "imputer of integers": Case(
        "Imputer", INTEGERS, {"imputed_value_int64s": [9], "replaced_value_int64": 2}, (np.int64,)
    ),
    "one hot": Case("OneHotEncoder", INTEGERS, {"cats_int64s": [4, -1, 2]}),
    "labels": Case(
        "LabelEncoder",
        INTEGERS,
        {"keys_int64s": [4, -1, 2], "values_floats": floats(3), "default_float": 7.0},
    ),
    "labels of floats": Case(
        "LabelEncoder",
        levels(),
        {"keys_floats": [1.0, np.nan, -0.5], "values_int64s": [5, 6, 7]},
        (np.int64,),
    ),
    "cut features": Case("FeatureVectorizer", normal(5, 3), {"inputdimensions": [2]}),
    "padded features": Case("FeatureVectorizer", INTEGERS, {"inputdimensions": [3]}),
}
