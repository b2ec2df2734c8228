"""The models that a study can name. Planning reads this, so it imports none of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

__all__ = ["BASELINE", "DEEP_KERNEL", "MODELS", "MODES", "Mode", "ModelSpec", "make_external_spec"]

BASELINE, DEEP_KERNEL = "gp", "deep_kernel"
# None of these is the color of a built-in model.
EXTERNAL_COLORS = ("#AA4499", "#44AA99", "#661100", "#DDCC77", "#117733", "#CC6677", "#6699CC")


@dataclass(frozen=True)
class Mode:
    epochs: int  # of the notebook's feature net
    batch_size: int | None  # None: all rows, unshuffled
    effort: str  # of the deep kernel


# From the least to the most thorough.
MODES = {
    "smoke": Mode(200, 64, "quick"),
    "published": Mode(500, None, "standard"),
    "teaching": Mode(800, 128, "standard"),
    "production": Mode(3000, 256, "thorough"),
}


@dataclass(frozen=True)
class ModelSpec:
    """One entry of the registry.

    Attributes
    ----------
    import_path : the estimator class, as `module:Class`
    stage : the rule that fits it
    estimated_seconds : a rough cost at 500 rows, used only to pack fits into jobs
    color : in every figure; from the color-blind-safe palettes of Okabe and Ito, and of Tol
    options : constructor arguments
    feature_source : the stage whose output replaces the inputs with an oracle feature
    savable : it takes any table, and can be the recommended model
    study_options : which of `effort` and `device` the study passes to the constructor
    """

    import_path: str
    stage: Literal["baseline", "gp_head", "deep_kernel"]
    estimated_seconds: float
    color: str
    description: str
    options: dict[str, Any] = field(default_factory=dict)
    feature_source: Literal["teacher", "feature_net"] | None = None
    savable: bool = False
    study_options: tuple[str, ...] = ()


def make_external_spec(class_path: str, params: Mapping[str, Any], index: int) -> ModelSpec:
    """Describe the study's `index`-th regressor from outside dklab."""
    return ModelSpec(
        "dklab.estimators.external:ExternalRegressor",
        "baseline",
        3,
        EXTERNAL_COLORS[index % len(EXTERNAL_COLORS)],
        f"The external regressor {class_path}. It is ranked, but never saved.",
        {"class_path": class_path, "params": dict(params)},
    )


_GP_HEAD_OPTIONS = {"standardise": False, "alpha": 0.01, "restarts": 5}

# Of models that tie, the one listed first is recommended.
MODELS = {
    BASELINE: ModelSpec(
        "dklab.estimators.gp:GPRegressor",
        "baseline",
        1,
        "#0072B2",
        "The baseline GP: learned noise and a length scale per input, averaged over the kernels, "
        "warps, and additive or product structures that the data support.",
        savable=True,
        study_options=("device",),
    ),
    "projection_gp": ModelSpec(
        "dklab.estimators.projection_gp:ProjectionGPRegressor",
        "baseline",
        2,
        "#56B4E9",
        "A GP on the inputs and a few learned linear directions, to test if a rotation suffices.",
        savable=True,
        study_options=("device",),
    ),
    "boosting": ModelSpec(
        "dklab.estimators.boosting:BoostingRegressor",
        "baseline",
        1,
        "#009E73",
        "Gradient-boosted trees, with intervals from held-out residuals.",
        savable=True,
    ),
    DEEP_KERNEL: ModelSpec(
        "dklab.estimators.deep_kernel.regressor:DeepKernelRegressor",
        "deep_kernel",
        5,
        "#D55E00",
        "Sampled networks under GP heads, mixed with the baseline GP by held-out density.",
        savable=True,
        study_options=("effort", "device"),
    ),
    "rbf_gp": ModelSpec(
        "dklab.reproductions.notebook_gp:NotebookGP",
        "baseline",
        3,
        "#777777",
        "The notebook's RBF GP, with almost no noise.",
    ),
    "matern_gp": ModelSpec(
        "dklab.reproductions.notebook_gp:NotebookGP",
        "baseline",
        3,
        "#E69F00",
        "The notebook's Matérn 3/2 GP, with almost no noise.",
        {"kernel": "matern32"},
    ),
    "teacher_gp": ModelSpec(
        "dklab.reproductions.notebook_gp:NotebookGP",
        "gp_head",
        2,
        "#CC79A7",
        "The notebook's GP on the teacher feature, the smoothed hidden coordinate.",
        _GP_HEAD_OPTIONS,
        feature_source="teacher",
    ),
    "learned_feature_gp": ModelSpec(
        "dklab.reproductions.notebook_gp:NotebookGP",
        "gp_head",
        2,
        "#882255",
        "The notebook's GP on a network that was trained to copy the teacher feature.",
        _GP_HEAD_OPTIONS,
        feature_source="feature_net",
    ),
    "gpytorch_gp": ModelSpec(
        "dklab.reproductions.blog_gp:BlogGP",
        "baseline",
        12,
        "#332288",
        "The blog's GP, on raw data.",
    ),
    "gpytorch_dkl": ModelSpec(
        "dklab.reproductions.blog_gp:BlogGP",
        "deep_kernel",
        15,
        "#999933",
        "The blog's deep kernel, trained by maximum likelihood on raw data.",
        {"deep": True},
    ),
}
