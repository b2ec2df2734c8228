"""What dklab's scikit-learn estimators share: arrays and dataframes as input, and saving."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from dklab.data.dataset import Column, make_number_columns
from dklab.estimators.export.distillation import DistillationReport, distill_model
from dklab.estimators.export.module import Head, TableModule
from dklab.estimators.input_validation import (
    check_finite_columns,
    check_finite_targets,
    convert_table,
    get_target_names,
)
from dklab.estimators.outliers import find_outliers
from dklab.estimators.prediction import MultiTargetPrediction, Prediction
from dklab.estimators.table_adapter import TableAdapter
from dklab.estimators.target_support import TargetSupport
from dklab.estimators.training_rows import (
    TrainingRows,
    mask_merged_rows,
    rank_labels,
    validate_noise_std,
    validate_sample_weight,
)
from dklab.io.columns import ConvertedTable, TableConverter, is_dataframe
from dklab.preprocessing.applicability_domain import ApplicabilityDomain
from dklab.preprocessing.encoder import Encoder
from dklab.preprocessing.standardizer import Standardizer
from dklab.serialization.model_file import Savable
from dklab.serialization.onnx_file import check_onnx_export, write_onnx
from dklab.utils.errors import InputError
from dklab.utils.torch_context import isolate_computation

__all__ = ["Regressor"]

INPUT_ATTRIBUTES = ("n_features_in_", "feature_names_in_", "converter_")


class Regressor(RegressorMixin, BaseEstimator, Savable):
    """A subclass fits and predicts one target from encoded features, and gives its fitted state."""

    accepts_tables = True
    random_state: Any
    y_scaling_: Standardizer
    converter_: TableConverter
    adapter_: TableAdapter
    target_names_: list[str] | None

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean, shaped like y, and if requested the sd of a new observation."""

        matrix, results = self._convert_inputs(X), list[tuple[np.ndarray, ...]]()
        for model in self._get_target_models():
            if return_std or model.target_support_.is_censored:
                results.append(model.adapter_.compute_moments(matrix, model._predict_moments))
            else:
                results.append((model.adapter_.compute_average(matrix, model._predict_mean),))
        moments = results[0]
        if len(results) > 1 or self.is_target_2d_:
            parts = zip(*(result[: 1 + return_std] for result in results), strict=True)
            moments = tuple(np.stack(part, 1) for part in parts)
        return moments if return_std else moments[0]

    def predict_distribution(self, X: Any) -> Any:
        """The distribution of a new observation at each row, as a `Prediction`."""
        predictions: list[Any] = self._map_targets(
            X,
            lambda model, matrix: model.adapter_.predict_distribution(
                matrix, model._predict_distribution
            ),
        )
        return predictions[0] if len(predictions) == 1 else MultiTargetPrediction(predictions)

    def summarize_rows(
        self, X: Any, summarize: Callable[[Prediction], Sequence[np.ndarray]]
    ) -> list[np.ndarray]:
        """For each target, `summarize(prediction)` as (rows, statistics), in bounded memory."""
        return self._map_targets(
            X,
            lambda model, matrix: model.adapter_.summarize_rows(
                matrix, model._predict_distribution, summarize
            ),
        )

    def to_torch(self) -> TableModule:
        """A module from X (rows, inputs) to the mean and sd, twice differentiable in X."""
        check_is_fitted(self)
        return self._assemble_module([model._make_head() for model in self._get_target_models()])

    def export(
        self, path: str | PathLike[str], distill: bool = False
    ) -> list[DistillationReport] | None:
        """Write `to_torch()` as ONNX or, with `distill`, a small network that is trained on it.

        A distillation returns the accuracy that it lost for each target. It raises `InputError`
        and writes nothing if that exceeds the model's own error.
        """
        check_is_fitted(self)
        check_onnx_export(Path(path))
        if not distill:
            write_onnx(self.to_torch(), Path(path), self.converter_.columns)
            return None
        results = [
            distill_model(model.adapter_, model._predict_moments, model.target_support_.hard)
            for model in self._get_target_models()
        ]
        reports = [report for _, report in results]
        module = self._assemble_module([head for head, _ in results])
        write_onnx(module, Path(path), self.converter_.columns, " ".join(map(str, reports)))
        return reports

    def _assemble_module(self, heads: Sequence[Head]) -> TableModule:
        adapters = [model.adapter_ for model in self._get_target_models()]
        return TableModule(adapters, heads, len(heads) > 1 or self.is_target_2d_)

    def _make_head(self) -> Head:
        raise InputError(
            f"{type(self).__name__} has no exact export, since it is not differentiable. Export it "
            "with distill=True (--distill), or fit gp or deep_kernel."
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return all(hasattr(model, "summary_") for model in self._get_target_models())

    def _fit_target(self, rows: TrainingRows, seed: int) -> str:
        """Fit distinct rows in random order, and return a short summary of the result."""
        raise NotImplementedError

    def _predict_mean(self, X: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _predict_moments(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        prediction = self._predict_distribution(X)
        return prediction.mean, prediction.std

    def _predict_distribution(self, X: np.ndarray) -> Prediction:
        raise NotImplementedError

    def _get_target_state(self) -> Mapping[str, Any]:
        raise NotImplementedError

    def _set_target_state(self, state: Any) -> None:
        raise NotImplementedError

    def _fit_all_targets(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None,
        times: ArrayLike | None,
        sample_weight: ArrayLike | None,
        noise_std: ArrayLike | None = None,
    ) -> Self:
        if groups is not None and times is not None:
            raise InputError("Pass groups or times, not both: each sets the validation scheme.")
        inputs, targets, columns = self._validate_training_data(X, y)
        self.converter_ = TableConverter(columns)
        is_target_2d, targets = targets.ndim == 2, targets.reshape(len(inputs), -1)
        weights = validate_sample_weight(sample_weight, len(inputs))
        noise = validate_noise_std(noise_std, targets.shape)
        labels = (
            rank_labels(groups, "groups", len(inputs)),
            rank_labels(times, "times", len(inputs)),
        )
        given = [
            TrainingRows(inputs, values, weights, None if noise is None else noise[:, i], *labels)
            for i, values in enumerate(targets.T)
        ]
        self._fit_target_models(given, is_target_2d)
        self._set_target_names(get_target_names(y))
        return self

    def _fit_target_models(self, given: Sequence[TrainingRows], is_target_2d: bool) -> None:
        models = self._reset_target_models(len(given), is_target_2d)
        for model, rows in zip(models, given, strict=True):
            model._fit_given_rows(rows, self._draw_seed(), model._fit_target)

    def _fit_given_rows(
        self, given: TrainingRows, seed: int, fit_target: Callable[[TrainingRows, int], str]
    ) -> None:
        """Merge, encode and screen one target's rows, and pass them to `fit_target`."""
        columns, (rows, positions) = list(self.converter_.columns), given.merge_duplicates(seed)
        if len(rows.y) < 2:
            raise InputError(f"The {len(given.y)} rows of X and y are all copies of one row.")
        matrix = rows.X
        encoder, features = Encoder.fit_transform(matrix, columns, rows.y, rows.groups, rows.times)
        rows = replace(rows, X=features)
        with isolate_computation():
            is_outlier = find_outliers(rows)
            self.outlier_indices_ = np.flatnonzero(mask_merged_rows(is_outlier, positions))
            if is_outlier.any():
                rows, matrix = rows.take_rows(~is_outlier), matrix[~is_outlier]
            self.adapter_ = TableAdapter(columns, encoder, ApplicabilityDomain.fit(matrix, columns))
            del matrix, features  # a large table's fit needs the memory
            self.target_support_ = TargetSupport.fit(rows.X, rows.y)
            self.summary_ = fit_target(rows, seed)  # last: it marks a model as fitted

    def _standardize_support(self) -> TargetSupport:
        center, spread = float(self.y_scaling_.center), float(self.y_scaling_.spread)
        return self.target_support_.standardize_bounds(center, spread)

    def _get_target_models(self) -> list[Self]:
        return getattr(self, "estimators_", [self])

    def _reset_target_models(self, count: int, is_target_2d: bool) -> list[Self]:
        """Return the model to fit to each target: this one or, for several, a copy for each."""
        for name in list(vars(self)):
            if name.endswith("_") and name not in INPUT_ATTRIBUTES:
                delattr(self, name)
        self.is_target_2d_ = is_target_2d and count == 1
        if count > 1:
            self.estimators_ = [copy(self) for _ in range(count)]
        return self._get_target_models()

    def _set_target_names(self, names: list[str] | None) -> None:
        for index, model in enumerate(self._get_target_models()):
            model.target_names_ = names and [names[index]]
        self.target_names_ = names

    def _map_targets[T](self, X: Any, compute: Callable[[Self, np.ndarray], T]) -> list[T]:
        """Return `compute(model, matrix)` for each target's model, with X converted to a matrix."""
        matrix = self._convert_inputs(X)
        with isolate_computation():
            return [compute(model, matrix) for model in self._get_target_models()]

    def _convert_inputs(self, X: Any) -> np.ndarray:
        if not self.__sklearn_is_fitted__():  # scikit-learn's checks take longer than one row does
            check_is_fitted(self)
        if isinstance(X, ConvertedTable):
            matrix = X.matrix
        elif type(X) is np.ndarray and X.dtype == float and X.shape[1:] == (self.n_features_in_,):
            self._check_finite_inputs(matrix := X)
        elif not hasattr(self, "feature_names_in_"):
            matrix = validate_data(self, X, reset=False, dtype=float, ensure_all_finite=False)
            self._check_finite_inputs(matrix)
        else:
            matrix = self.converter_.to_matrix(X)
            if not is_dataframe(X):
                self._check_finite_inputs(matrix)
        if not len(matrix):
            raise InputError("X has no rows.")
        return matrix

    def _validate_training_data(
        self, X: Any, y: Any
    ) -> tuple[np.ndarray, np.ndarray, list[Column]]:
        options = {"dtype": float, "ensure_all_finite": False, "ensure_min_samples": 2}
        table = convert_table(X)
        inputs, targets = validate_data(
            self,
            X if table is None else table.matrix,
            y,
            validate_separately=(options, options | {"ensure_2d": False}),
        )
        if len(inputs) != len(targets):
            raise InputError(f"X has {len(inputs)} rows, but y has {len(targets)}.")
        check_finite_targets(targets, y)
        if table is not None:
            self.feature_names_in_ = np.array([column["name"] for column in table.columns], object)
            return inputs, targets, table.columns
        self._check_finite_inputs(inputs)
        return inputs, targets, make_number_columns([f"x{i}" for i in range(inputs.shape[1])])

    def _check_finite_inputs(self, X: np.ndarray) -> None:
        if not np.isfinite(X).all():
            names = getattr(self, "feature_names_in_", range(X.shape[1]))
            check_finite_columns(X, [f"Column {name!r} of X" for name in names])

    def _draw_seed(self) -> int:
        """Return a seed for private generators. No global random state is read or changed."""
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(np.random.default_rng(self.random_state).integers(2**31))

    def to_state_dict(self) -> dict[str, Any]:
        check_is_fitted(self)
        settings = self.get_params(deep=False)
        for name in ("device", "feature_map"):  # given again at load
            settings.pop(name, None)
        if not isinstance(self.random_state, Integral):
            settings["random_state"] = None
        for name, value in settings.items():
            if np.ndim(value):  # whatever kind of sequence it came as
                settings[name] = np.asarray(value).tolist()
        return {
            "settings": settings,
            "columns": self.converter_.columns,
            "has_names": hasattr(self, "feature_names_in_"),
            "is_target_2d": self.is_target_2d_,
            "target_names": self.target_names_,
            "targets": [
                {
                    **model._get_target_state(),
                    "table": model.adapter_.to_state_dict(),
                    "summary_": model.summary_,
                    "outlier_indices": model.outlier_indices_,
                    "target_support": model.target_support_.to_state_dict(),
                }
                for model in self._get_target_models()
            ],
        }

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any], **context: Any) -> Self:
        model = cls(**state["settings"])
        model.set_params(**{key: context[key] for key in context.keys() & model.get_params()})
        model.converter_ = TableConverter(state["columns"])
        model.n_features_in_ = len(state["columns"])
        if state["has_names"]:
            model.feature_names_in_ = np.array(model.converter_.names, dtype=object)
        target_models = model._reset_target_models(len(state["targets"]), state["is_target_2d"])
        for target_model, target_state in zip(target_models, state["targets"], strict=True):
            target_model.adapter_ = TableAdapter.from_state_dict(
                target_state["table"], state["columns"]
            )
            target_model.outlier_indices_ = target_state["outlier_indices"]
            support = TargetSupport.from_state_dict(target_state["target_support"])
            target_model.target_support_, target_model.summary_ = support, target_state["summary_"]
            with isolate_computation():
                target_model._set_target_state(target_state)
        model._set_target_names(state.get("target_names"))
        return model
