"""Follows a page of the manual as a reader would, so that its commands are the ones tested.

What a fenced block does depends on the words after its backticks:

    sh, python       is run in the folder
    ANY file=NAME    is saved there under that name
    ANY untested     is left out, as is every other language
"""

import os
import re
import sys
from pathlib import Path

from harness import GRADC, ROOT, execute

INTERPRETERS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}
HEADING_OR_BLOCK = re.compile(r"^(#+) ([^\n]+)$|^```([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page, section=None):
    """The words and the text of each block of docs/PAGE, or of those under one heading."""
    found, headings = [], {}
    for marks, title, words, text in HEADING_OR_BLOCK.findall((ROOT / "docs" / page).read_text()):
        if marks:
            headings = {level: name for level, name in headings.items() if level < len(marks)}
            headings[len(marks)] = title
        elif section is None or section in headings.values():
            found.append((words.split(), text))
    assert found, f"{page} has no block under {section!r}"
    return found


def follow(page, section=None, *, folder=".", replace=None, env=None, given=None):
    """Carries out the blocks, which must succeed. Returns all that they printed.

    `replace` swaps pieces of text, such as a number of steps. Each must be on the page.
    `given` is Python that defines what the page takes for granted. Each block is then run after it.
    """
    steps = blocks(page, section)
    for old, new in (replace or {}).items():
        assert any(old in text for _, text in steps), f"{page} no longer has {old!r}"
        steps = [(words, text.replace(old, str(new))) for words, text in steps]
    path = os.pathsep.join(
        [str(GRADC.parent), str(Path(sys.executable).parent), os.environ["PATH"]]
    )
    environment = {**os.environ, "PATH": path, **{k: str(v) for k, v in (env or {}).items()}}

    printed = ""
    for words, text in steps:
        if names := [word.removeprefix("file=") for word in words if word.startswith("file=")]:
            (Path(folder) / names[0]).parent.mkdir(parents=True, exist_ok=True)
            (Path(folder) / names[0]).write_text(text)
        elif words and words[0] in INTERPRETERS and "untested" not in words:
            text = f"{given}\n{text}" if given and words[0] == "python" else text
            done = execute(*INTERPRETERS[words[0]], text, cwd=folder, env=environment)
            printed += done.stderr + done.stdout
    return printed
