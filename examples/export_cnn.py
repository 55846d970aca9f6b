"""Writes cnn.onnx beside this file: the untrained network of the demo and the examples."""

from pathlib import Path

import gradc.torch
import torch
from torch import nn


class Cnn(nn.Module):
    """Sorts 28x28 grey images, with pixels from 0 to 255, into ten classes."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 16, 3, padding=1)
        self.conv2 = nn.Conv2d(16, 32, 3, padding=1)
        self.classifier = nn.Linear(32 * 7 * 7, 10)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x = image / 255
        x = torch.max_pool2d(torch.relu(self.conv1(x)), 2)
        x = torch.max_pool2d(torch.relu(self.conv2(x)), 2)
        logits: torch.Tensor = self.classifier(x.flatten(1))
        return logits


def main() -> None:
    torch.manual_seed(0)
    gradc.torch.export(
        Cnn(),
        (torch.zeros(2, 1, 28, 28),),
        Path(__file__).with_name("cnn.onnx"),
        input_names=["image"],
        output_names=["logits"],
        dynamic_shapes={"image": {0: "batch"}},
        external_data=False,
    )


if __name__ == "__main__":
    main()
