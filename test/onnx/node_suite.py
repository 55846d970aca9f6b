"""Runs ONNX's node tests as compiled code, with a gradient check for each that has a gradient.

PYTHONPATH=test python test/onnx/node_suite.py --write docs/operators.md
"""

import argparse
import os
import re
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import safetensors
from node_cases import FLOATS, Case, load_cases, shape_inputs

from harness import gradc, save_model, save_tensors


@dataclass
class Outcome:
    case: Case
    failure: str | None = None
    has_gradient: bool = False
    gradient_failure: str | None = None


def complaint(done, folder):
    """The line that says why a command failed, or None if it did not."""
    if done.returncode == 0:
        return None
    lines = [line.strip() for line in (done.stdout + done.stderr).splitlines() if line.strip()]
    causes = [line for line in lines if "differ" in line or line.startswith("node '")]
    text = (causes or lines or [""])[-1].replace(f"{folder}/model.onnx: ", "")
    text = text.removeprefix("gradc: ").removeprefix("error: ").replace(f"{folder}/", "")
    return text if done.returncode == 1 else f"status {done.returncode}: {text}"


def mismatch(case, path):
    """Compares as the onnx package's own runner does, except that integers must be exact."""
    stored = dict(safetensors.deserialize(path.read_bytes()))
    for name, expected in case.outputs.items():
        shape, data = tuple(stored[name]["shape"]), stored[name]["data"]
        if shape != expected.shape or len(data) != expected.nbytes:
            found = f"{stored[name]['dtype']} {shape}"
            return f"'{name}' is {found}, not {expected.dtype} {expected.shape}"
        actual = np.frombuffer(data, expected.dtype).reshape(shape)
        if expected.dtype.kind in "biu":
            wrong = actual != expected
        else:
            rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
            wrong = ~np.isclose(actual, expected, rtol, case.atol, equal_nan=True)
        if wrong.any():
            return (
                f"'{name}' differs in {wrong.sum()} of {wrong.size} elements, such as "
                f"{actual[wrong][0]:.7g} for {expected[wrong][0]:.7g}"
            )
    return None


def is_float(value):
    return value.type.tensor_type.elem_type in FLOATS


def with_input_shapes(case):
    """Some tests leave extents open, and their data decides."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for value in model.graph.input:
        element, shape = value.type.tensor_type.elem_type, case.inputs[value.name].shape
        value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, element, shape))
    return model


def run_case(case, gradients=True):
    outcome = Outcome(case)
    fixed = shape_inputs(case.model)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = save_model(with_input_shapes(case), folder)
        free = {key: value for key, value in case.inputs.items() if key not in fixed}
        inputs = ["--inputs", save_tensors(free, folder / "in.safetensors")]
        flags = []
        if fixed:
            values = {key: case.inputs[key] for key in fixed}
            flags = ["--const", save_tensors(values, folder / "const.safetensors")]

        def attempt(*arguments):
            return complaint(gradc(*arguments, status=None), folder)

        outcome.failure = (
            attempt("compile", model, "-o", folder / "compiled", "--forward-only", *flags)
            or attempt("run", folder / "compiled", *inputs, "-o", folder / "out.safetensors")
            or mismatch(case, folder / "out.safetensors")
        )
        graph = case.model.graph
        sources = [value.name for value in graph.input if is_float(value) and value.name in free]
        if gradients and not outcome.failure and sources and any(map(is_float, graph.output)):
            flags += [word for source in sources for word in ("--input-grad", source)]
            done = gradc("check", model, *inputs, *flags, status=None)
            outcome.gradient_failure = complaint(done, folder)
            # There is nothing to check where the inputs are empty or have no finite gradient.
            outcome.has_gradient = done.returncode != 0 or "ok: finite differences" in done.stdout
    return outcome


def tally(outcomes):
    """Tests, those that pass, those with a gradient, and those whose gradient passes."""
    checked = [outcome for outcome in outcomes if outcome.has_gradient]
    return (
        len(outcomes),
        sum(not outcome.failure for outcome in outcomes),
        len(checked),
        sum(not outcome.gradient_failure for outcome in checked),
    )


def summary(outcomes):
    tests, passed, checked, right = tally(outcomes)
    return (
        f"{passed} of {tests} tests pass ({100 * passed / tests:.1f}%). Of those, {checked} have a "
        f"finite gradient for a floating-point input, and {right} of them pass the gradient check."
    )


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    cells = ([str(cell).replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def report(cases, outcomes):
    by_op = []
    for op in sorted({outcome.case.op for outcome in outcomes}):
        tests, passed, checked, right = tally([one for one in outcomes if one.case.op == op])
        by_op.append([op, f"{passed} of {tests}", f"{right} of {checked}" if checked else ""])
    failures = [
        [f"`{one.case.name}`", "forward" if one.failure else "gradient", why]
        for one in outcomes
        if (why := one.failure or one.gradient_failure)
    ]
    excluded = Counter(case.excluded for case in cases if case.excluded).most_common()
    return f"""# Operators

This page is generated from the node tests of onnx {onnx.__version__}:

```sh
PYTHONPATH=test python test/onnx/node_suite.py --write docs/operators.md
```

{summary(outcomes)}

Each test is compiled with `gradc compile`, run with `gradc run`, and compared with the package's
expected outputs at the package's tolerances. Only inputs that determine a shape are fixed with
`--const`. The gradient check is `gradc check` with `--input-grad` for every floating-point input:
it compares compiled gradients with the interpreter's, and those with finite differences.
A test that expands an op into its function body counts for that op. [Models](models.md) lists the
ops that have no node test.

## Failures

Tests of Bernoulli and Dropout expect NumPy's random numbers. Those named `small` expect a
log-softmax near 0 to keep its relative precision, where gradc keeps its absolute precision.
Those of GeGLU expect the same of GELU far below 0.

{table(["test", "part", "cause"], failures)}

## Out of scope

{table(["reason", "tests"], excluded)}

## Results by op

{table(["op", "forward", "gradient"], by_op)}
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", metavar="REGEX", default="", help="run the tests that match")
    choice.add_argument("--write", metavar="FILE", type=Path, help="write the report as Markdown")
    parser.add_argument("--no-gradients", action="store_true")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()

    cases = load_cases()
    chosen = [case for case in cases if not case.excluded and re.search(options.only, case.name)]
    if not chosen:
        parser.error("no test in scope matches")
    outcomes = []
    with ThreadPoolExecutor(options.jobs) as pool:
        for outcome in pool.map(lambda case: run_case(case, not options.no_gradients), chosen):
            outcomes.append(outcome)
            if outcome.failure or outcome.gradient_failure:
                why = outcome.failure or f"gradient: {outcome.gradient_failure}"
                print(f"{outcome.case.name}: {why}", flush=True)
    print(summary(outcomes))
    if options.write:
        options.write.write_text(report(cases, outcomes))
    tests, passed, checked, right = tally(outcomes)
    return 0 if passed >= 0.95 * tests and right == checked else 1


if __name__ == "__main__":
    sys.exit(main())
