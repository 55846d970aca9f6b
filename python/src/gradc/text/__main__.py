"""Turns JSONL or CSV of texts, pairs, tagged words or chats into a file to train on."""

import argparse
import json
import sys
import warnings

from gradc._errors import Error
from gradc.text import prepare


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m gradc.text", description=__doc__)
    add = parser.add_argument
    add("source", metavar="FILE.jsonl|FILE.csv")
    add("-o", dest="output", metavar="OUT.npz", required=True)
    add(
        "--tokenizer",
        metavar="MODEL",
        required=True,
        help="a model's name on the hub, or its folder",
    )
    add(
        "--text-column", metavar="NAME", action="append", default=[], help="give it twice for pairs"
    )
    add("--label-column", metavar="NAME", help="names of classes, numbers, or the tags of words")
    add("--max-length", metavar="N", type=int, help="default: the model's, up to 512 tokens")
    options = vars(parser.parse_args())
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        made = prepare(**options)
    except Error as error:
        sys.exit(f"error: {error}")
    classes = f"; classes {json.dumps(made.classes)}" if made.classes else ""
    counts = f"{made.samples:,} samples, {made.tokens:,} tokens, at most {made.longest}"
    print(f"{made.kind}: {counts}{classes}")


if __name__ == "__main__":
    main()
