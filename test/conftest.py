"""Tests under test/torch need PyTorch, and are collected only with --torch."""

import signal
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "manual")

TORCH_TIER = Path(__file__).parent / "torch"


def pytest_addoption(parser):
    parser.addoption("--torch", action="store_true", help="also run the tests that need PyTorch")


def pytest_ignore_collect(collection_path, config):
    if collection_path.is_relative_to(TORCH_TIER) and not config.getoption("--torch"):
        return True
    return None


def pytest_report_header(config):
    return None if config.getoption("--torch") else "test/torch is left out: add --torch to run it"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps what `gradc train` compiles out of the home folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRADC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def usual_signals():
    """Under `nohup` or in the background these are ignored, and so they would be in children."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def outside_the_checkout(tmp_path_factory):
    """`gradc train` saves into the working folder unless it is told otherwise."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("working"))
        yield
