"""Runs a share of the other tests again, with each model that they compile on the emulator."""

import os
import sys

import emulation
import pytest

from harness import ROOT, execute

# The files under test/, and the tests to choose from them.
SHARES = {
    "kernels": (
        "codegen",
        "(x86-64-v3 and not bf16 and (reductions or polynomials or test_products and True-1-0"
        " or grouped"
        " or lopsided or depthwise)) or swap or other_types",
    ),
    "training": ("cli/test_train.py", "accumulated or statistics or non_finite"),
    "the API": (
        "python/test_trainer.py python/test_partitions.py",
        "bad_call or federated or threads_share or host_op or callback or cached_features",
    ),
    "rates and means": (
        "python/test_lr_scale.py python/test_large_batch.py",
        "own_rate or built_in or second_run",
    ),
    "computed extents": (
        "import/test_computed_extents.py python/test_packing.py python/test_feature_cache.py",
        "assignment or two or (stops_early and most) or (never_computed and causal)"
        " or (random_masks and 12) or what_is_kept",
    ),
    "PyTorch": (
        "torch/test_gradient_cases.py torch/test_embeddings.py torch/test_fusions_tiled.py"
        " torch/test_architectures.py torch/test_sequence_losses.py"
        " python/test_torch_partial_runs.py",
        "test_gradient_cases or ctc_matches or contrastive_matches"
        " or any_order or (test_training and (tied-fused or sparse-twice))"
        " or ATen-7-2-True or (every_kind_of_length and causal-2-torchscript)"
        " or (every_gradient and (llama-ranged-torchscript or mobilenet_v2-torchscript))",
    ),
}


@pytest.mark.parametrize("name", SHARES)
def test_share(name, emulator, request):
    files, choice = SHARES[name]
    flags = ["-q", "-p", "no:cacheprovider", "-k", choice, "--basetemp", emulator.folder / "tests"]
    if name == "PyTorch":
        if not request.config.getoption("--torch"):
            pytest.skip("it needs --torch")
        flags.append("--torch")
    environment = os.environ | emulation.redirection(emulator.folder)
    paths = [ROOT / "test" / file for file in files.split()]
    done = execute(sys.executable, "-m", "pytest", *flags, *paths, env=environment, status=None)
    print(done.stdout)
    assert done.returncode == 0
    assert any(report["kernels"] for report in emulator.take_clean_reports())
