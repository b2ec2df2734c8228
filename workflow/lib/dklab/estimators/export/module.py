"""The module of `to_torch`: the encoding of a table's columns, and a head for each target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from torch import Tensor, nn

from dklab.estimators.table_adapter import CHUNK_ROW_COUNT, TableAdapter
from dklab.preprocessing.encoder import ColumnEncoding
from dklab.utils.arrays import is_exporting, map_arrays
from dklab.utils.errors import InputError

__all__ = ["Head", "TableModule"]

# A dataclass of tensors, from encoded features (rows, features) to the mean and the sd.
type Head = Callable[[Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class TensorColumn:
    """A `ColumnEncoding`, with the values that its model gives a meaning.

    Attributes
    ----------
    level_features : for a category, the features of each level, then of a new and a missing one
    is_level_known : for the same rows
    """

    encoding: tuple[ColumnEncoding]  # in a tuple, so that its arrays do not become buffers
    is_missing_known: bool
    level_features: Tensor | None = None
    is_level_known: Tensor | None = None

    @classmethod
    def from_adapter(cls, adapter: TableAdapter, index: int) -> TensorColumn:
        encoding = adapter.encoder.encodings[index]
        values = [*range(len(adapter.columns[index].get("levels", []))), -1, np.nan]
        rows = np.repeat(adapter.domain.get_donors()[:1], len(values), 0)
        rows[:, index] = values
        is_known = ~adapter.domain.find_unknown_cells(rows)[:, index]
        if encoding.levels is None:
            return cls((encoding,), bool(is_known[-1]))
        features = type(adapter.encoder)([encoding]).transform(rows[:, index, None])
        return cls((encoding,), bool(is_known[-1]), torch.tensor(features), torch.tensor(is_known))

    def encode_values(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features (rows, features), and whether each value is known."""
        is_missing = values.isnan()
        if self.level_features is None or self.is_level_known is None:
            features = self.encoding[0].encode_numbers(values)
            features += [is_missing.to(values.dtype)] * self.encoding[0].has_missing_indicator
            return torch.stack(features, 1), ~is_missing | self.is_missing_known
        level_count = len(self.level_features) - 2
        is_level = (values >= 0) & (values < level_count) & (values == values.floor())
        indices = torch.where(is_level, values, level_count).long() + is_missing.long()
        return self.level_features[indices], self.is_level_known[indices]


@dataclass(frozen=True)
class TargetPipeline:
    """`columns` is None where the features are the columns themselves."""

    columns: list[TensorColumn] | None
    head: Head

    @classmethod
    def from_adapter(cls, adapter: TableAdapter, head: Head) -> TargetPipeline:
        if adapter.encoder.is_identity:
            return cls(None, head)
        indices = range(len(adapter.columns))
        return cls([TensorColumn.from_adapter(adapter, index) for index in indices], head)

    def __call__(self, X: Tensor) -> list[Tensor]:
        if self.columns is None:
            features, is_known = X, ~X.isnan()
        else:
            parts = [column.encode_values(X[:, i]) for i, column in enumerate(self.columns)]
            features = torch.cat([part[0] for part in parts], 1)
            is_known = torch.stack([part[1] for part in parts], 1)
        is_valid = is_known.all(1)
        moments = self.head(torch.where(is_valid[:, None], features, 0))
        return [torch.where(is_valid, moment, torch.nan) for moment in moments]


class TableModule(nn.Module):
    """Maps X (rows, inputs) to the mean and the sd of a new observation, in float64.

    A category is its index, and a date is days since 1970. A row is NaN if it has a missing value
    or a new category that training gave no meaning. The tensors are copies, held as buffers.
    """

    def __init__(
        self, adapters: Sequence[TableAdapter], heads: Sequence[Head], has_target_axis: bool
    ) -> None:
        super().__init__()
        self.input_count, self.has_target_axis = len(adapters[0].columns), has_target_axis
        indices, tensors = count(), list[Tensor]()
        map_arrays(list(heads), tensors.append)

        def register_tensor(tensor: Tensor) -> Tensor:
            copy = tensor.to(tensors[0].device, copy=True).contiguous()
            self.register_buffer(f"tensor_{next(indices)}", copy)
            return copy.to("meta")

        with torch.inference_mode(False):
            pipelines = list(map(TargetPipeline.from_adapter, adapters, heads, strict=True))
            self.templates = map_arrays(pipelines, register_tensor)
        self.eval()

    def forward(self, X: Tensor) -> tuple[Tensor, Tensor]:
        if X.ndim != 2 or X.shape[1] != self.input_count:
            raise InputError(f"X has shape {tuple(X.shape)}; expected (rows, {self.input_count}).")
        indices = count()
        pipelines = map_arrays(self.templates, lambda _: getattr(self, f"tensor_{next(indices)}"))
        chunks = [X.double()] if is_exporting(X) else X.double().split(CHUNK_ROW_COUNT)
        means, stds = [], []
        for pipeline in pipelines:
            mean_parts, std_parts = zip(*map(pipeline, chunks), strict=True)
            means.append(torch.cat(mean_parts))
            stds.append(torch.cat(std_parts))
        if self.has_target_axis:
            return torch.stack(means, 1), torch.stack(stds, 1)
        return means[0], stds[0]
