"""A multilayer perceptron for tables."""

from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import nn

from shared.learning.networks.base import Architecture, Classifier
from shared.modalities import TableSpec
from shared.modalities.columns import CategoryColumn, NumberColumn


class Mlp(Architecture[TableSpec]):
    kind: Literal["mlp"] = "mlp"
    width: int = Field(128, ge=4, le=8192)

    reads: ClassVar[str] = "table"

    def layers(self, inputs: TableSpec, classes: int) -> Classifier:
        cells = _Cells(inputs)
        size = cells(torch.zeros(1, len(inputs.columns))).shape[1]
        hidden = [
            nn.Sequential(nn.Linear(n, self.width), nn.ReLU(True)) for n in (size, self.width)
        ]
        return Classifier(cells, nn.Sequential(*hidden, nn.Linear(self.width, classes)))


class _Cells(nn.Module):
    """Scaled numbers, one-hot categories, and a flag for each missing cell."""

    def __init__(self, spec: TableSpec) -> None:
        super().__init__()
        numbers = {i: c for i, c in enumerate(spec.columns) if isinstance(c, NumberColumn)}
        categories = {i: c for i, c in enumerate(spec.columns) if isinstance(c, CategoryColumn)}
        widths = spec.widths
        options = [(i, code) for i in categories for code in range(widths[i])]
        self.is_shared = any(widths[i] < len(column.values) for i, column in categories.items())
        self.widths = nn.Buffer(
            torch.tensor([float(widths[i]) for i, _ in options]), persistent=False
        )
        self.numbers = nn.Buffer(torch.tensor(list(numbers), dtype=torch.int64))
        self.centres = nn.Buffer(torch.tensor([column.centre for column in numbers.values()]))
        self.scales = nn.Buffer(torch.tensor([column.scale for column in numbers.values()]))
        self.sources = nn.Buffer(torch.tensor([i for i, _ in options], dtype=torch.int64))
        self.codes = nn.Buffer(torch.tensor([float(code) for _, code in options]))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        parts = [rows.isnan().float()]
        if len(self.numbers):
            scaled = (rows.index_select(1, self.numbers) - self.centres) / self.scales
            # asinh tames the long tails of columns such as income.
            parts.append(torch.where(scaled.isnan(), 0.0, scaled).asinh())
        if len(self.sources):
            codes = rows.index_select(1, self.sources)
            if self.is_shared:
                codes = codes - (codes / self.widths).floor() * self.widths
            parts.append((codes == self.codes).float())
        return torch.cat(parts, dim=1)
