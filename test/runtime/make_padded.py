"""Writes padded.onnx, a small transformer. Run it from test/: python -m runtime.make_padded"""

from pathlib import Path

import onnx

from random_graphs.sequence_model import SequenceModel

source = SequenceModel(["causal", "mlp", "mlp"], "masked_mean")
onnx.save(source.model(), Path(__file__).with_name("padded.onnx"))
