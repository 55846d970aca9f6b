"""What bench/run makes of measurements. These are made up, so that the right answers are known."""

import json
import re
import shutil
import sys
from dataclasses import asdict
from xml.etree import ElementTree

import pytest

from bench import generality, results, standings
from bench.comparison import PEERS, losses_agree
from bench.standings import TIMES
from bench.tables import MAIN, ON_THE_PAGE
from bench.trainers import Measurement
from harness import ROOT, execute


def trainer(ms, megabytes=100):
    if isinstance(ms, str):
        return asdict(Measurement(error=ms))
    turns = [9 * ms, ms, ms / 2]
    return asdict(Measurement(3, 4, [1, 1], turns, peak_rss_bytes=megabytes * 10**6))


def row(ours, *peers, floor=10, megabytes=50, warm=False):
    """Half of the floor is arithmetic."""
    trainers = {name: trainer(ms) for name, ms in zip(PEERS, peers, strict=False)}
    return {
        "flops": floor / 2 * 200e6,
        "bytes": floor / 2 * 40e6,
        "limits": {"gflops": [100, 200, 210], "gbps": [40]},
        "warm": warm,
        "trainers": {"gradc": trainer(ours, megabytes)} | trainers,
    }


def test_the_speed_up_is_over_the_fastest_peer_that_runs():
    assert standings.Standing("distilgpt2", row(50, 300, "broken", 100)).speed_up == 2


def test_the_tables_show_the_ratios():
    text = standings.render(
        {
            "mlp": row(20, 200, 160, 180, 40),
            "minilm": row(50, 100, "no <!-- `good`\n| at all", 400, 90, megabytes=61, warm=True),
        }
    )
    assert f"| 40.0 | 10.0 | 50% | 2.00{TIMES} |\n" in text
    assert "| minilm | 50.0 | 100 | fails | 400 | 90.0 |" in text
    # ONNX Runtime is no part of the mean, which is that of 8 and 2.
    assert f"**4.00{TIMES}**" in text and "only 2 of the 7" in text
    assert "- torch.compile fails on minilm: `no <! -- 'good' | at all`" in text
    assert "| 50% |\n" in text and "| 61% |\n" in text
    assert "caches of an earlier run for minilm" in text


def test_a_failure_of_gradc_has_a_row():
    text = standings.render({"mlp": row("refused", 5)})
    assert "| mlp | fails | 5.00 |" in text and "gradc fails on mlp: `refused`" in text


def test_variants_are_set_against_the_fixed_build():
    times = {"fixed": 100, "one thread": 170, "ranged": 108, "half batch": 54, "avx2": 200}
    data = {
        "flops": 15e9,
        "peaks": {"all threads": [200], "one thread": [100], "avx2": [100]},
        "variants": {name: trainer(ms) for name, ms in times.items()},
    }
    text = generality.render({"distilgpt2": data, "vit": row(10, 11), "lstm": row(10, 9)})
    assert "| 200 | 75.0 | 100 | 75% |\n" in text
    assert "| 100 | 108 | +8.0% | 54.0 | 50% |\n" in text
    assert f"| 170 | 100 | 1.70{TIMES} | 2.00{TIMES} | 85% |\n" in text
    assert f"| 1.10{TIMES} |\n" in text and f"| 0.90{TIMES} |" in text


def test_losses_must_agree_before_and_after_an_update():
    assert losses_agree([2.0001, 1.01], [2, 1])
    for wrong in ([2.001, 1], [2, 1.1], [2, None], [float("nan"), 1]):
        assert not losses_agree(wrong, [2, 1])


@pytest.fixture
def page(tmp_path):
    return tmp_path.joinpath(shutil.copy(ROOT / "docs" / "performance.md", tmp_path))


def saved(path, rows, machine="a <processor>"):
    results.save({"peers": {"machine": machine, "data": rows}}, path)
    return path


def rewrite(page, *files, status=0):
    command = [sys.executable, "-m", "bench", "--page", page, "--load", *files]
    return execute(*command, cwd=ROOT, status=status)


def test_the_page_has_a_place_for_each_of_its_tables(page):
    assert re.findall("<!-- bench/run: (.*) -->", page.read_text()) == ON_THE_PAGE


def test_saved_results_rewrite_the_page(page, tmp_path):
    before = page.read_text()
    rows = {name: row(10, 20, 30, "fails <here>", 40) for name in MAIN.workloads}
    whole = saved(tmp_path / "whole", rows)
    again = saved(tmp_path / "again", {"mlp": row(5, 20, 30, 40, 50)})

    assert "not whole" in rewrite(page, again).stderr
    rewrite(page, whole, saved(tmp_path / "few", {"mlp": row(5, 20)}))
    assert page.read_text() == before

    rewrite(page, whole, again)
    after = page.read_text()
    assert "Measured on a <processor>." in after and "(performance.svg)" in after
    assert "| mlp | 5.00 | 20.0 |" in after and "| minilm | 10.0 | 20.0 |" in after
    parts = zip(after.split("<!-- end -->"), before.split("<!-- end -->"), strict=True)
    changed = [index for index, (new, old) in enumerate(parts) if new != old]
    assert changed == [ON_THE_PAGE.index("peers")]
    rewrite(page, whole, again)
    assert page.read_text() == after

    svg = ElementTree.parse(page.with_suffix(".svg")).getroot()
    assert {"a <processor>", "JAX fails", f"4.00{TIMES}", *rows} <= {one.text for one in svg}
    ours, fastest = [one for one in svg if one.get("height") == "10.0"][5:7]
    assert float(ours.get("width")) == pytest.approx(4 * float(fastest.get("width")), rel=1e-2)


def test_wrong_results_are_refused(page, tmp_path):
    one = saved(tmp_path / "one", {"mlp": row(1, 2)})
    other = saved(tmp_path / "other", {"mlp": row(1, 2)}, "another")
    assert "of one machine" in rewrite(page, one, other, status=1).stderr
    assert "not JSON" in rewrite(page, page, status=1).stderr
    assert "damaged" in rewrite(page, saved(other, {"mlp": {}}), status=1).stderr
    one.write_text(json.dumps(json.loads(one.read_text()) | {"version": 2}))
    assert "version 2" in rewrite(page, one, status=1).stderr
    assert "no workload 'mpl'" in rewrite(page, one, "--workloads", "mpl", status=2).stderr
