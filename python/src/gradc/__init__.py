"""Compiles ONNX models and trains them. `gradc.torch` does the same for PyTorch modules."""

import importlib
from typing import TYPE_CHECKING

from gradc._compile import compile
from gradc._datasets import Files, Pictures, Samples
from gradc._errors import CompileError, Diagnostic, Error, Status
from gradc._fit import ClassScores, FitProgress, Scores
from gradc._host import HostCall, HostOp
from gradc._program import FlatLayout, Partition, Program, TensorInfo
from gradc._records import Progress, Result, Settings
from gradc._sample_files import save_samples
from gradc._trainer import Evaluation, Run, Trainer

__version__ = "0.1.0"
__all__ = [
    "ClassScores",
    "CompileError",
    "Diagnostic",
    "Error",
    "Evaluation",
    "Files",
    "FitProgress",
    "FlatLayout",
    "HostCall",
    "HostOp",
    "Partition",
    "Pictures",
    "Program",
    "Progress",
    "Result",
    "Run",
    "Samples",
    "Scores",
    "Settings",
    "Status",
    "TensorInfo",
    "Trainer",
    "compile",
    "save_samples",
]

if TYPE_CHECKING:
    from gradc import text as text
    from gradc import torch as torch
else:

    def __getattr__(name):
        """What these need is optional and slow to import, so that waits for the first use."""
        if name in ("text", "torch"):
            return importlib.import_module(f"gradc.{name}")
        raise AttributeError(f"module 'gradc' has no attribute {name!r}")
