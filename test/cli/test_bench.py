import json
import math
import select
import subprocess
from itertools import pairwise

import numpy as np
import pytest

from cli import small_models
from cli.small_models import cross_entropy, model, reference, samples
from harness import GRADC, compile_model, gradc, refusal, save_tensors

pytestmark = pytest.mark.usefixtures("here")


def bench(folder, *flags):
    return json.loads(gradc("bench", folder, "--json", "--steps", 3, *flags).stdout)


def flops_of(row):
    return row["gflops"] * row["ms"] * 1e6


def test_steps_are_timed(mlp):
    report = bench(mlp)
    assert report["steps"] == 3 and 0 < report["min_ms"] <= report["step_ms"] <= report["max_ms"]
    assert "profile" not in report
    assert "1..16" in refusal("bench", mlp, "--dim", "batch=17")


def test_a_product_is_set_against_the_roofline(here):
    graph = "g (float[96, 128] x) => (float[96, 160] y) { y = MatMul(x, w) }"
    product = model(graph, w=(128, 160))
    product.graph.node[0].name = "product"
    report = bench(compile_model(product, here, "--forward-only"), "--profile", "--threads", 1)
    limits = report["limits"]
    assert limits["threads"] == 1 and limits["gflops"] > 0 and limits["gbps"] > 0
    # Measuring the bandwidth takes memory that is not the trainer's.
    assert 0 < report["peak_rss_bytes"] < 40e6

    row = max(report["profile"], key=flops_of)
    flops, moved = 2 * 96 * 128 * 160, 4 * (96 * 128 + 128 * 160 + 96 * 160)
    assert row["nodes"] == ["product"]
    assert flops_of(row) == pytest.approx(flops)
    assert row["gbps"] * row["ms"] * 1e6 == pytest.approx(moved)
    assert moved < limits["cache_bytes"]
    ms = {"compute": flops / limits["gflops"] / 1e6, "memory": moved / limits["cache_gbps"] / 1e6}
    assert report["kinds"][0]["kind"] == "contraction"
    assert row["bound"] == max(ms, key=ms.get)
    assert row["limit_ms"] == pytest.approx(max(ms.values()))
    assert row["of_limit"] == pytest.approx(max(ms.values()) / row["ms"])


def test_a_kernel_in_a_loop_counts_every_trip(here):
    scan = model(
        """g (float[8, 32] start, float[50, 8, 32] x) => (float[8, 32] y) {
            y = Scan<num_scan_inputs = 1, body = b (float[8, 32] h, float[8, 32] row) => (next) {
                sum = Add(h, row)
                next = MatMul(sum, w)
            }>(start, x)
        }""",
        w=(32, 32),
    )
    report = bench(compile_model(scan, here, "--forward-only"), "--profile")
    assert max(map(flops_of, report["profile"])) == pytest.approx(50 * 2 * 8 * 32 * 32, rel=0.05)


def test_kernels_sum_their_launches_and_come_by_the_time_to_gain(here):
    layers = " ".join(f"a{i} = MatMul(h{i}, w{i}) h{i + 1} = Tanh(a{i})" for i in range(4))
    graph = f"g (float[16, 32] h0) => (float[16, 32] h4) {{ {layers} }}"
    deep = model(graph, **{f"w{i}": (32, 32) for i in range(4)})
    report = bench(compile_model(deep, here, "--loss", "mse"), "--profile")
    rows = {row["launch"]: row for row in report["profile"]}
    kernels = report["kernels"]
    assert sorted(launch for kernel in kernels for launch in kernel["launches"]) == sorted(rows)
    assert len(kernels) < len(rows)
    for kernel in kernels:
        for key in ("ms", "limit_ms"):
            assert kernel[key] == pytest.approx(sum(rows[i][key] for i in kernel["launches"]))
    gains = [kernel["ms"] - kernel["limit_ms"] for kernel in kernels]
    assert gains == sorted(gains, reverse=True)


def test_the_profile_is_printed(mlp):
    text = gradc("bench", mlp, "--steps", 1, "--profile", "--dim", "batch=16").stdout
    assert "GFLOP/s" in text and "most time to gain" in text and "The limits on" in text


def test_rates_are_left_out_below_the_largest_dimensions(mlp):
    report = bench(mlp, "--profile", "--dim", "batch=3")
    assert report["limits"] is None
    assert all(r["ms"] > 0 and r["gflops"] is r["of_limit"] is None for r in report["profile"])
    assert "limits" not in gradc("bench", mlp, "--steps", 1, "--profile", "--dim", "batch=3").stdout


def test_the_trace_nests_kernels_in_steps(here):
    named = small_models.mlp()
    name = named.graph.node[0].name = 'a "node" \\ \n</script>é'
    folder = compile_model(named, here, *small_models.CLASSIFY)
    report = bench(folder, "--trace", "trace.json")
    trace = json.loads((here / "trace.json").read_text())
    assert trace["otherData"] == {"format": "gradc-trace", "version": 1}

    events = [event for event in trace["traceEvents"] if event["ph"] == "X"]
    assert len({(event["pid"], event["tid"]) for event in events}) == 1
    steps = [event for event in events if event["cat"] == "step"]
    assert len(steps) == 3 and all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(steps))
    kernels = [event for event in events if event["cat"] == "kernel"]
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(kernels))
    for step in steps:
        end = step["ts"] + step["dur"]
        inside = [k for k in kernels if step["ts"] <= k["ts"] and k["ts"] + k["dur"] <= end]
        assert [kernel["args"] for kernel in inside] == report["profile"]
    for i, row in enumerate(report["profile"]):
        microseconds = np.median([k["dur"] for k in kernels[i :: len(report["profile"])]])
        assert microseconds == pytest.approx(1e3 * row["ms"], abs=0.2)
    assert any(name in kernel["args"]["nodes"] for kernel in kernels)


def test_a_trace_replaces_nothing_that_is_used(mlp):
    assert "would replace" in refusal("bench", mlp, "--trace", mlp / "model.json")
    assert "would replace" in refusal("bench", mlp, "--inputs", "data", "--trace", "data")
    assert "missing/trace" in refusal("bench", mlp, "--trace", "missing/trace")


def turn(process, line):
    process.stdin.write(line)
    process.stdin.flush()
    assert select.select([process.stdout], [], [], 600)[0]
    return json.loads(process.stdout.readline())


def test_turns_go_through_the_given_batches(here):
    source = small_models.mlp()
    folder = compile_model(source, here, *small_models.CLASSIFY, "--optimizer", "none")
    data = samples(24)
    save_tensors(data, "data")
    logits = reference(source, x=data["x"])["logits"]
    command = [GRADC, "bench", folder, "--turns", "--inputs", "data"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        for step, line in enumerate([b"0\n", b"0\r\n", b"0\n"]):
            reply = turn(process, line)
            rows = np.arange(16 * step, 16 * step + 16) % 24
            expected = cross_entropy(logits[rows], data["labels"][rows])
            assert reply["steps"] == 1 and math.isclose(reply["loss"], expected, rel_tol=1e-5)
        assert turn(process, b"20\n")["step_ms"] > 0
    assert process.returncode == 0


def test_few_samples_are_one_batch(mlp):
    data = samples(5)
    save_tensors(data, "data")
    reply = json.loads(gradc("bench", mlp, "--turns", "--inputs", "data", input="0\n").stdout)
    logits = reference(small_models.mlp(), x=data["x"])["logits"]
    assert math.isclose(reply["loss"], cross_entropy(logits, data["labels"]), rel_tol=1e-5)


def test_wrong_requests_are_refused(mlp):
    assert "not 'soon'" in gradc("bench", mlp, "--turns", input="soon\n", status=1).stderr
    assert "--turns" in refusal("bench", mlp, "--turns", "--profile", status=2)
    assert "--inputs" in refusal("bench", mlp, "--inputs", "data", "--dim", "batch=2", status=2)
    save_tensors({"x": samples(5)["x"]}, "unlabelled")
    assert "'labels' is missing" in refusal("bench", mlp, "--inputs", "unlabelled")
