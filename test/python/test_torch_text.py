"""Texts, pairs, tagged words and chats, against the tokenizers themselves."""

import csv
import functools
import json
import sys
from pathlib import Path

import gradc
import numpy as np
import pytest
import transformers

from harness import execute

ENCODER, CHAT = "Xenova/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"


@functools.cache
def tokenizer(name):
    try:
        return transformers.AutoTokenizer.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def columns(path="out.npz"):
    file = np.load(path)
    found = {name: file[name].tolist() for name in file if "." not in name}
    for name in found:
        if f"{name}.lengths" in file:
            found[name] = [
                x.tolist() for x in np.split(file[name], file[f"{name}.lengths"].cumsum()[:-1])
            ]
    return found


def prepared(rows, model=ENCODER, **options):
    Path("in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return gradc.text.prepare("in.jsonl", "out.npz", tokenizer(model), **options), columns()


def learned(found, model=CHAT):
    return [tokenizer(model).decode([x for x in labels if x != -100]) for labels in found["labels"]]


def test_only_the_assistants_turns_are_learned():
    said = ["Hello.", "Hello.", "Say it again, please", "Hello \u00e9\n!"]
    messages = [
        {"role": role, "content": text}
        for role, text in zip(["user", "assistant"] * 2, said, strict=True)
    ]
    with pytest.warns(UserWarning, match="1 samples .* no token to learn"):
        _, found = prepared([{"messages": messages}, {"messages": messages[:1]}], CHAT)
    assert found["input_ids"] == [tokenizer(CHAT).apply_chat_template(messages)["input_ids"]]
    assert learned(found) == [f"{said[1]}<|im_end|>{said[3]}<|im_end|>"]
    assert learned(prepared([{"prompt": messages[:3], "completion": messages[3:]}], CHAT)[1]) == [
        f"{said[3]}<|im_end|>"
    ]
    assert learned(prepared([{"prompt": "Two and two:", "completion": " four"}], CHAT)[1]) == [
        " four<|im_end|>"
    ]
    assert prepared([{"text": "The end"}], CHAT)[1]["input_ids"] == [
        tokenizer(CHAT)("The end<|im_end|>").input_ids
    ]


def test_pairs_labels_and_tags():
    encode = tokenizer(ENCODER)
    rows = [
        {"sentence1": "a cat", "sentence2": "some dogs bark"},
        {"sentence1": "hi", "sentence2": "bye"},
    ]
    assert (
        prepared(rows)[1]["input_ids"]
        == encode([text for row in rows for text in row.values()]).input_ids
    )
    summary, found = prepared(
        [row | {"label": label} for row, label in zip(rows, ["yes", "no"], strict=True)]
    )
    assert found["token_type_ids"][0] == encode(*rows[0].values()).token_type_ids
    assert (summary.classes, found["labels"]) == (["no", "yes"], [1, 0])
    assert prepared([row | {"score": 2} for row in rows])[1]["target"] == [2, 2]

    summary, found = prepared([{"tokens": ["Zarathustra", "spoke"], "tags": ["PER", "O"]}])
    pieces = len(encode.tokenize("Zarathustra"))
    assert pieces > 1 and found["labels"] == [[-100, 1, *[-100] * (pieces - 1), 0, -100]]
    with pytest.warns(UserWarning, match="cut to 5 tokens"):
        assert prepared([{"text": "one " * 9}], max_length=5)[0].longest == 5


@pytest.mark.parametrize(
    ("encoding", "delimiter"), [("utf-8-sig", ","), ("utf-16", "\t"), ("utf-8", ";")]
)
def test_tables_as_spreadsheets_save_them(encoding, delimiter):
    rows = [['caf\u00e9, "hot"; fresh\nbread', "food"], ["rain", "weather"]]
    with Path("in.csv").open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([["Review", "Topic "], *rows, ["", ""]])
    gradc.text.prepare(
        "in.csv", "table.npz", tokenizer(ENCODER), text_column="Review", label_column="Topic"
    )
    assert (
        columns("table.npz")
        == prepared([{"text": text, "label": label} for text, label in rows])[1]
    )


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"text,label\ncaf\xe9,a\n", "line 2: this is not UTF-8"),
        (b"text,label\none,a\ntwo, three,b\n", "line 3 has more cells"),
        (b"text,label\none,a\ntwo,\n", "line 3: 'label' is missing"),
        (b"text,label\none,cat\ntwo,Cat\n", "ambiguous"),
        (b"Text,Label\none,cat\ntwo,cat.\n", "'cat.' is ambiguous"),
        (b"text,Text\none,two\n", "have one name"),
        (b"text,label\none,1\ntwo,n/a\n", "is a name"),
        (b'text,label\n"one,a\n', "stray quote"),
        (b"body,stars\none,1\n", "--text-column"),
        (b'{"text": "a"}\n{"text": \n', "line 2: this is not valid JSON"),
        (b'{"text": "\\ud800"}', "line 1: this is not valid JSON"),
        (b'{"tokens": ["a", "b"], "tags": ["O"]}', "2 words and 1 tags"),
        (b'{"messages": [{"role": "user", "content": "a"}]}', "no chat template"),
        (b"[" * 100000, "not valid JSON"),
        (b"", "no rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_row_that_cannot_be_used_is_named(contents, cause):
    Path("in").write_bytes(contents)
    with pytest.raises(gradc.Error, match=cause):
        gradc.text.prepare("in", "out.npz", tokenizer(ENCODER))
    assert not Path("out.npz").exists()


def test_the_command_refuses_without_a_traceback():
    command = [
        sys.executable,
        "-m",
        "gradc.text",
        "absent.csv",
        "-o",
        "out",
        "--tokenizer",
        ENCODER,
    ]
    assert execute(*command, status=1).stderr.startswith("error: cannot read 'absent.csv'")
