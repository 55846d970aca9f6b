"""Estimators as skl2onnx converts them, against scikit-learn's own results and ONNX Runtime."""

import numpy as np
import onnx
import pytest
from graphs import expected, normal, refused, trainable
from skl2onnx import to_onnx
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from harness import compile_model, gradc, refusal, run, save_model, save_tensors

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ESTIMATORS = {
    "linear": lambda: LogisticRegression(),
    "mlp": lambda: MLPClassifier([16], max_iter=5, random_state=0),
}
CLASSES = {"two": [0, 1], "numbers": [3, 5, 9], "names": ["ant", "bee", "cat"]}


def write_table(path, x, labels):
    rows = [",".join(map(str, [*row, label])) for row, label in zip(x, labels, strict=True)]
    path.write_text("\n".join(["a,b,c,d,kind", *rows]))
    return path


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("kind", CLASSES)
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_classifier_learns_its_own_classes_anew(estimator, kind, zipmap, tmp_path):
    classes, x = np.array(CLASSES[kind]), normal(120, 4)
    old, new = (classes[part[:, : len(classes)].argmax(1)] for part in (x, -x))
    fitted = make_pipeline(StandardScaler(), ESTIMATORS[estimator]()).fit(x, old)
    path = save_model(to_onnx(fitted, x[:1], options={"zipmap": zipmap}), tmp_path)

    net, checkpoint = tmp_path / "net", ["--checkpoint", tmp_path / "tuned"]
    data = ["--data", write_table(tmp_path / "data.csv", x, new), "--label-column", "kind"]
    gradc("train", path, *data, "--lr", 0.05, "--epochs", 50, *checkpoint, "-o", net)
    _, probabilities = sorted(run(net, {"X": x}).values(), key=np.ndim)
    np.testing.assert_allclose(probabilities, fitted.predict_proba(x), 1e-3, 1e-5)

    gradc("export", net, *checkpoint, "-o", tmp_path / "tuned.onnx")
    labels, _ = expected(onnx.load(tmp_path / "tuned.onnx"), {"X": x}).values()
    assert (labels == new).mean() > 0.9
    gradc("run", net, "--inputs", data[1], *checkpoint, "-o", tmp_path / "out.csv")
    rows = (tmp_path / "out.csv").read_text().splitlines()[1:]
    assert [row.split(",")[0] for row in rows] == list(map(str, labels))


def test_two_classes_have_one_decision_function(tmp_path):
    x = normal(40, 4)
    labels = (x[:, 0] > 0).astype(np.int64)
    fitted = LogisticRegression().fit(x, labels)
    flags = ["--loss", "cross-entropy", "--batch", "1..40"]
    compiled = compile_model(to_onnx(fitted, x[:1]), tmp_path, *flags)
    result = run(compiled, {"X": x, "labels": labels}, "--gradients")
    errors = fitted.predict_proba(x)[:, 1] - labels
    np.testing.assert_allclose(result["grad/coef_"], [errors @ x / 40], 1e-3, 1e-6)


def test_a_label_that_is_no_class_is_refused(tmp_path):
    x = normal(40, 4)
    model = to_onnx(LogisticRegression().fit(x, np.where(x[:, 0] > 0, 1, -1)), x[:1])
    data = save_tensors({"X": x, "labels": np.zeros(40, np.int64)}, tmp_path / "data")
    assert "classes are [-1, 1]" in refusal("train", save_model(model, tmp_path), "--data", data)
    assert "lists its classes" in refused(model, tmp_path, "--classes", 3, "--batch", "1..4")


def test_only_the_estimator_of_a_pipeline_learns(tmp_path):
    x = normal(40, 4)
    fitted = make_pipeline(MinMaxScaler(), PCA(3), Ridge()).fit(x, x[:, :2])
    model = to_onnx(fitted, x[:1])
    assert trainable(model, tmp_path) == {"coef_", "intercept_"}
    result = run(compile_model(model, tmp_path, "--batch", "1..40"), {"X": x})
    np.testing.assert_allclose(result["variable"], fitted.predict(x), 1e-3, 1e-4)
