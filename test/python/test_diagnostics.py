"""What the compiler tells Python, and its cache by key."""

import json

import gradc
import onnx
import pytest

from cli.small_models import CLASSIFY, mlp, model
from harness import gradc as command


def diagnostic_of(source, **flags):
    with pytest.raises(gradc.CompileError) as caught:
        gradc.compile(source, **flags)
    assert str(caught.value) == str(caught.value.diagnostic)
    return caught.value.diagnostic


def test_an_error_names_its_file_and_node(tmp_path):
    unknown = model("g (float[2] x) => (float[2] y) { y = own.Snake(x) }")
    unknown.graph.node[0].name = "warning: odd"
    onnx.save(unknown, tmp_path / "error: m.onnx")
    found = diagnostic_of(tmp_path / "error: m.onnx")
    assert (found.severity, found.node) == ("error", "warning: odd")
    assert found.file == str(tmp_path / "error: m.onnx")
    assert diagnostic_of(unknown).file is None


def test_wrong_usage_names_its_flag():
    assert diagnostic_of(mlp(), batch="9..1").flag == "--batch"
    assert "no-such-flag" in diagnostic_of(mlp(), no_such_flag=True).message


def test_a_key_finds_its_folder_only_while_that_is_whole(tmp_path):
    def folder(*words):
        return json.loads(command(*words, "--json").stdout)["folder"]

    onnx.save(mlp(), tmp_path / "m.onnx")
    assert folder("cached", "first") is None
    made = folder("compile", tmp_path / "m.onnx", "--cache-key", "first", *CLASSIFY)
    (tmp_path / "m.onnx").unlink()
    assert (folder("cached", "first"), folder("cached", "second")) == (made, None)
    gradc.Program(made).file(".export").unlink()
    assert folder("cached", "first") is None
