"""A quick share of ONNX's node tests. node_suite.py runs them all."""

import re

import pytest
from node_cases import load_cases, quick_share
from node_suite import run_case

from harness import refusal, save_model

CASES = load_cases()
EXCLUDED = {
    (case.excluded, case.op): case
    for case in CASES
    if case.excluded and case.excluded != "an opset before 7"
}


@pytest.mark.parametrize("case", quick_share(CASES), ids=lambda case: case.name)
def test_node(case):
    outcome = run_case(case)
    assert outcome.failure is None
    assert outcome.gradient_failure is None


@pytest.mark.parametrize("case", EXCLUDED.values(), ids=lambda case: case.name)
def test_what_is_out_of_scope_is_refused_by_name(case, tmp_path):
    message = refusal("compile", save_model(case.model, tmp_path), "-o", tmp_path / "out")
    assert re.search(r"not supported:\n  (node|the input|the output) '", message)
