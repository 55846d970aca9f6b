import importlib
import tomllib
import warnings

import pytest
import torch
from gradc.torch import _versions

from harness import ROOT


def import_with(version, monkeypatch):
    monkeypatch.setattr(torch, "__version__", version)
    importlib.reload(_versions)


def test_an_older_pytorch_is_refused(monkeypatch):
    with pytest.raises(ImportError, match=r"supports PyTorch 2\.10 to .* this is 2\.9\.1"):
        import_with("2.9.1", monkeypatch)


def test_only_a_newer_pytorch_gives_a_warning(monkeypatch):
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        for version in ("2.10.0+cpu", "2.16.3", "2.17.0a0+git1234", "3.0.0"):
            import_with(version, monkeypatch)
    named = [str(one.message).partition("this is ")[2].partition(":")[0] for one in given]
    assert named == ["2.17.0a0+git1234", "3.0.0"]


def test_the_metadata_and_the_manual_state_the_same_range():
    oldest = "{}.{}".format(*_versions.OLDEST)
    major, minor = _versions.NEWEST
    project = tomllib.loads((ROOT / "python/pyproject.toml").read_text())["project"]
    assert f"torch>={oldest},<{major}.{minor + 1}" in project["optional-dependencies"]["torch"]
    assert f"PyTorch {oldest} to {major}.{minor}" in (ROOT / "docs/python.md").read_text()
