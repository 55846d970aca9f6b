"""The ops of ai.onnx.ml that prepare features, against ONNX Runtime."""

import numpy as np
import pytest
from graphs import assert_trains, ints, refused
from test_fused_ops import build

GAPS = np.array([[1, np.nan, 3], [np.nan, -1, np.nan]], np.float32)
SIGNED = np.array([[-3, 1, 2], [-2, -4, -1], [0.5, 3, -1]], np.float32)
WHOLE = ints([4, 0, -1], [-1, 2, 0])

CASES = [
    ("Scaler", [(4, 3)], {"offset": [1.0, -2.0, 0.5], "scale": [2.0, 0.1, -1.0]}),
    ("Scaler", [WHOLE], {"offset": [0.5], "scale": [3.0]}),
    ("Scaler", [np.float64(SIGNED)], {"offset": [0.5], "scale": [3.0]}),
    *(("Normalizer", [SIGNED], {"norm": norm}) for norm in ("MAX", "L1", "L2")),
    ("Normalizer", [ints([0, 0], [3, 4])], {"norm": "L2"}),
    ("Normalizer", [(5,)], {"norm": "L1"}),
    ("Binarizer", [(4, 3)], {"threshold": 0.3}),
    ("Imputer", [GAPS], {"imputed_value_floats": [7.0, 8.0, 9.0], "replaced_value_float": np.nan}),
    ("Imputer", [WHOLE], {"imputed_value_int64s": [5], "replaced_value_int64": -1}),
    ("ArrayFeatureExtractor", [(2, 3, 4), ints(3, 0, 3)], {}),
    ("ArrayFeatureExtractor", [np.int32([7, 8, 9]), ints([2], [0], [1], [1])], {}),
    ("FeatureVectorizer", [(2, 3), (2, 2, 2), (2, 1)], {"inputdimensions": [2, 4, 3]}),
    ("FeatureVectorizer", [ints(1, 2, 3)], {"inputdimensions": [3]}),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_matches_onnx_runtime_and_trains(case, tmp_path):
    model, inputs = build("ml." + case[0], *case[1:])
    assert_trains(model, tmp_path, inputs)


@pytest.mark.parametrize(
    ("op", "attributes", "cause"),
    [
        ("Scaler", {"offset": [1.0, 2.0]}, "the attribute 'offset' has the shape [2] where [3]"),
        ("Imputer", {}, "'imputed_value_floats' is missing"),
        ("FeatureVectorizer", {"inputdimensions": [1, 2]}, "needs 1 numbers"),
        ("TreeEnsembleRegressor", {"n_targets": 1}, "constant between its splits"),
        ("SVMRegressor", {"kernel_type": "RBF"}, "a solver of its own"),
    ],
)
def test_refusals_say_why(op, attributes, cause, tmp_path):
    message = refused(build("ml." + op, [(2, 3)], attributes)[0], tmp_path)
    assert f"(ai.onnx.ml.{op})" in message and cause in message
