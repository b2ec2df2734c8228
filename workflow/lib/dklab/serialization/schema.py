"""The state in a saved file of format 2: every key, with its type.

A released key keeps its name and its meaning, whatever the code calls the value. To change one,
raise FORMAT_VERSION and add a migration. Arrays are tensors of the file, and the rest is JSON.
"""

from typing import Any, Literal, NotRequired, TypedDict

from numpy import ndarray

from dklab.data.dataset import Column

__all__ = ["ComponentState", "ModelState"]

type StandardizerState = list[ndarray]  # the center, the spread, and whether each column varies


class LevelStatisticsState(TypedDict):
    means: ndarray
    counts: ndarray


class CategoryEncodingState(TypedDict):
    flag_missing: bool
    levels: list[float]
    statistics: NotRequired[LevelStatisticsState]


class NumberEncodingState(TypedDict):
    flag_missing: bool
    fill: float
    cycles: list[float]
    is_log: bool


class EncoderState(TypedDict):
    recipes: list[CategoryEncodingState | NumberEncodingState]


class DomainState(TypedDict):
    """An `ApplicabilityDomain`."""

    low: ndarray
    width: ndarray
    labels: list[list[float] | None]  # levels
    whole: ndarray  # is_integer
    landmarks: ndarray  # reference_points
    reach: float  # max_distance
    missing_rates: ndarray | float
    donors: ndarray | None
    singleton_rates: ndarray | None
    log_indices: list[int]


class AdapterState(TypedDict):
    encoding: EncoderState
    support: DomainState


class TargetSupportState(TypedDict):
    hard: ndarray
    soft: ndarray
    mean: float
    bound_distance: NotRequired[float]


class WarpState(TypedDict):
    low: ndarray
    width: ndarray
    curvature: ndarray
    center: ndarray
    spread: ndarray


class TransformState(TypedDict):
    input_warp: WarpState | None
    target_warp: WarpState | None
    input_columns: list[int] | None
    log_smearing: float


class StructuredMapState(TypedDict):
    structure: Literal["ard", "additive", "product"]
    scale_groups: list[int]
    term_inputs: list[int]


class NetworkState(TypedDict):
    inputs: int
    hidden: list[dict[Literal["tanh", "square", "relu", "silu"], int]]
    latent: int
    direct: bool  # include_ard_inputs
    noisy: bool  # heteroscedastic
    dense: bool  # skip_connections
    gain: bool
    sparsity: float
    tail: float


class NetworkMapState(TypedDict):
    network: NetworkState


class ModuleState(TypedDict):
    inputs: int
    shapes: dict[str, list[int]]
    fixed: dict[str, ndarray]


class ModuleMapState(TypedDict):
    module: ModuleState


class SpectralMapState(TypedDict):
    spectral: NetworkMapState | ModuleMapState
    features: int


class MixingState(TypedDict):
    weight: float
    scale: float
    folds_space: bool  # adds_extrapolation_variance


class EnsembleState(TypedDict):
    theta: ndarray
    known_noise: ndarray | None  # fixed_noise_variance
    centres: ndarray  # inducing_points
    signal: ndarray
    diagonal: ndarray
    weights: ndarray
    inner: ndarray | None  # precision_cholesky


class ComponentState(TypedDict):
    mixing: MixingState
    kernel: Literal["rbf", "matern32", "matern52", "spectral_mixture"]
    noise_floor: float
    feature_map: StructuredMapState | NetworkMapState | ModuleMapState | SpectralMapState
    tensors: EnsembleState
    transform: TransformState


class VarianceSharingState(TypedDict):
    sources: ndarray
    ratios: ndarray


class TargetState(TypedDict):
    table: AdapterState
    summary_: str
    outlier_indices: ndarray
    target_support: TargetSupportState
    trend_gradients: ndarray


class KernelTargetState(TargetState):
    x_scaling_: StandardizerState
    y_scaling_: StandardizerState
    box_: ndarray  # input_bounds_
    tail_: float  # tail_weight
    families_: list[ComponentState]
    variance_sharing: VarianceSharingState | None
    structure: str
    is_approximate: bool
    search_row_count: NotRequired[int]  # of the last fit that was not a warm start
    family_weights_: NotRequired[dict[str, float]]  # of a deep kernel


class TreesState(TypedDict):
    baseline: float
    depth: int
    roots: ndarray
    children: ndarray
    feature: ndarray
    threshold: ndarray
    value: ndarray


class BoostingTargetState(TargetState):
    trees_: TreesState
    weights_: ndarray
    stds_: ndarray
    scaling_: StandardizerState
    input_bounds: ndarray


class RegressorState(TypedDict):
    settings: dict[str, Any]  # the constructor's arguments
    columns: list[Column]
    has_names: bool
    is_target_2d: bool
    target_names: NotRequired[list[str] | None]
    targets: list[KernelTargetState] | list[BoostingTargetState]


class LowRankSettings(TypedDict):
    standardize: bool
    max_rank: int | None


class LowRankState(TypedDict):
    settings: LowRankSettings
    models: list[ModelState]
    value_names: NotRequired[list[str] | None]
    center_: ndarray
    basis_: ndarray
    residuals_: ndarray
    truncation_std_: ndarray


class InputState(TypedDict):
    name: str
    low: float
    high: float
    is_log: bool
    is_integer: bool
    values: list[Any]


class FailureClassifierState(TypedDict):
    inputs: list[InputState]
    rows: ndarray
    is_failed: ndarray
    log_parameters: ndarray
    sites: ndarray


class RunHistoryState(TypedDict):
    observed_rows: ndarray
    failed_rows: ndarray
    outlier_indices: ndarray
    targets: ndarray
    constraints: list[str]
    classifier: FailureClassifierState | None


class TableModelState(TypedDict):
    estimator: ModelState
    target: str
    history: RunHistoryState | None


ModelState = TypedDict(
    "ModelState", {"class": str, "state": "RegressorState | LowRankState | TableModelState"}
)
