import fcntl
import os
import shutil

import pytest

from harness import BUILD, ROOT, execute
from ship.platforms import WINDOWS


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Fills a named folder once, however many workers ask for it."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def folder(name, fill):
        path, done = base / name, base / f"{name}.done"
        with (base / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                shutil.rmtree(path, ignore_errors=True)
                path.mkdir()
                fill(path)
                done.touch()
        return path

    return folder


@pytest.fixture(scope="session")
def prefix(once):
    """An installed gradc that was then moved."""

    def install(folder):
        execute("cmake", "--install", BUILD, "--prefix", folder / "first place")
        (folder / "first place").rename(folder / "moved to")

    return once("installed", install) / "moved to"


@pytest.fixture(scope="session")
def repository(once):
    """The URL of a git repository with the sources as they are now."""

    def commit(folder):
        left_out = shutil.ignore_patterns(".*", "__pycache__")
        for entry in ROOT.iterdir():
            if entry.is_file() and not entry.name.startswith("."):
                shutil.copy(entry, folder)
            elif entry.name in ("cmake", "web") or (entry / "CMakeLists.txt").exists():
                shutil.copytree(entry, folder / entry.name, ignore=left_out)
        git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
        execute(*git, "init", "--initial-branch", "main")
        execute(*git, "add", "--all")
        execute(*git, "commit", "--no-gpg-sign", "--no-verify", "--message", "The sources")

    return once("repository", commit).as_uri()


@pytest.fixture(scope="session")
def cross_built(once):
    """Gives a platform's build of the examples and of the tests of runtime/platform."""

    def folder(platform):
        platform.require()
        source = ROOT / "test/ship/cross"
        return once(f"built for {platform.name}", lambda path: platform.build(source, path))

    return folder


@pytest.fixture(scope="session")
def wine(once):
    """Wine's own files, which every worker shares."""
    WINDOWS.require()

    def settings(folder):
        return {"WINEPREFIX": str(folder), "WINEDEBUG": "-all", "LC_ALL": "C.UTF-8"}

    def boot(folder):
        execute("wine", "wineboot", "--init", env=os.environ | settings(folder))

    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings(once("wine", boot)).items():
            patch.setenv(name, value)
        yield


@pytest.fixture
def platform(request):
    """The parameter of that name, ready to run programs."""
    request.param.require()
    if request.param.runner == ("wine",):
        request.getfixturevalue("wine")
    return request.param
