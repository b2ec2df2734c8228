"""The report's technical terms, in alphabetical order, with their meanings."""

import re
from typing import NamedTuple

__all__ = ["TERMS", "Term"]


class Term(NamedTuple):
    """`pattern` matches the ways in which the report writes it."""

    name: str
    pattern: str
    meaning: str

    @property
    def anchor(self) -> str:
        return "term-" + re.sub(r"\W+", "-", self.name.lower())


TERMS = (
    Term(
        "95% interval",
        r"95% (?:interval|band)s?",
        "A range that should contain the true value 19 times in 20.",
    ),
    Term(
        "Baseline GP",
        r"baseline GP",
        "A Gaussian process on the inputs themselves, tuned as well as the data allow. It is the "
        "model gp, which a deep kernel has to beat.",
    ),
    Term(
        "Boosted trees",
        r"boosted trees|boosting",
        "A sum of many small decision trees, each of which corrects the errors of those before it.",
    ),
    Term(
        "Calibration",
        r"calibration of",
        "Estimating the inputs of a model from observed values of its outputs.",
    ),
    Term(
        "Coverage",
        r"coverage|calibrated",
        "The share of held-out values inside the model's 95% intervals. Near 95% the model is "
        "calibrated; well below, it is overconfident.",
    ),
    Term(
        "Credible interval",
        r"credible intervals?|90% intervals?",
        "A range that holds the input with 90% probability, given the data and the prior.",
    ),
    Term(
        "CRPS",
        r"CRPS",
        "Continuous ranked probability score: an absolute error that also judges the stated "
        "uncertainty, in the target's units. Lower is better.",
    ),
    Term(
        "Deep kernel",
        r"deep kernels?",
        "A Gaussian process whose inputs first pass through a neural network, so that it can "
        "follow jumps, kinks and regimes.",
    ),
    Term(
        "Effective sample size",
        r"effective sample size",
        "The number of independent samples that would be as accurate as the correlated ones.",
    ),
    Term("Epoch", r"epochs?", "One pass of a network's training over all training rows."),
    Term(
        "Feature",
        r"features?|embedding",
        "A coordinate that a network computes from the inputs. Features collapse where rows that "
        "differ get the same ones.",
    ),
    Term(
        "First-order index",
        r"first[- ]orders?",
        "The share of the predictions' variance that one input explains alone.",
    ),
    Term(
        "Fold",
        r"folds?|splits?",
        "Cross-validation divides the rows into folds. In each split, a model predicts one fold "
        "after training on others.",
    ),
    Term(
        "Gaussian process",
        r"Gaussian process(?:es)?|GPs?(?! heads)",
        "GP: a regression model that predicts from similar rows, and states its own uncertainty.",
    ),
    Term("GP head", r"GP heads", "The Gaussian process that takes a network's features as inputs."),
    Term("Heavy-tailed", r"heavy-tailed", "Dominated by a few values far larger than the rest."),
    Term(
        "Held-out rows",
        r"held-out(?! density)|test rows",
        "Rows that a model did not see in training, and on which it is scored.",
    ),
    Term(
        "Implausibility",
        r"implausibility|history matching",
        "The largest distance of a predicted value from its observation, in sds. History matching"
        " rules out the inputs where it exceeds a cutoff.",
    ),
    Term(
        "Inducing points",
        r"inducing points",
        "A few representative rows through which a Gaussian process summarizes a large table.",
    ),
    Term(
        "Jackknife",
        r"jackknife",
        "An estimate of a score's uncertainty, from leaving out each split in turn.",
    ),
    Term(
        "Kernel",
        r"(?<!deep )kernels?|RBF|Mat[eé]rn\d*",
        "A Gaussian process's rule for how similar two rows are. RBF suits very smooth functions, "
        "and Matérn rougher ones.",
    ),
    Term(
        "Kucherenko indices",
        r"Kucherenko indices",
        "Sobol indices for inputs that move together. The first-order index includes what an input "
        "tells of the others, and the total index is what no other input can supply.",
    ),
    Term(
        "Length scale",
        r"length scales?",
        "How far an input must move before a Gaussian process's prediction can change much.",
    ),
    Term(
        "Mode",
        r"mode",
        "The study's computing budget: smoke is the quickest, then published, teaching and "
        "production.",
    ),
    Term("MSE", r"MSE", "Mean squared error: the square of RMSE."),
    Term(
        "NLPD",
        r"NLPD|held-out density",
        "Negative log predictive density: how surprising the held-out values are to the model. It "
        "penalizes both errors and misstated uncertainty. Lower is better.",
    ),
    Term(
        "obs_nlpd, obs_coverage95",
        r"obs_nlpd",
        "NLPD and coverage as the published notebook computes them, against the noise-free truth.",
    ),
    Term(
        "Oracle",
        r"oracle|teacher feature",
        "A model that is given the teacher feature, a hand-made input that reveals the problem's "
        "hidden structure. It is shown but not ranked.",
    ),
    Term("Pooled", r"pooled", "Computed over the held-out rows of all splits together."),
    Term(
        "Posterior",
        r"posterior",
        "The probability of the inputs once the observed values are known.",
    ),
    Term(
        "Principal component",
        r"principal components?|first component",
        "A direction in which the data vary most, after those before it. A model of rank k "
        "predicts an array through k of them.",
    ),
    Term(
        "Prior",
        r"prior",
        "The probability of the inputs before any value is observed.",
    ),
    Term(
        "R-hat",
        r"R-hat",
        "How far separate populations of a sampler disagree. Up to 1.01 it has converged.",
    ),
    Term(
        "R²",
        r"R²",
        "The share of the target's variance that the model explains on held-out rows. 1 is "
        "perfect, and 0 is no better than a constant.",
    ),
    Term("Residual", r"residuals?", "An observed value minus its prediction."),
    Term(
        "RMSE",
        r"RMSE",
        "Root mean squared error: the typical size of a prediction's error, in the target's units.",
    ),
    Term(
        "Sampled networks",
        r"sampled networks",
        "Several networks whose weights are drawn from those that fit the data, so that their "
        "disagreement adds to the stated uncertainty.",
    ),
    Term("sd", r"sd", "Standard deviation: the typical distance of values from their mean."),
    Term(
        "Seed",
        r"seeds?",
        "A number that fixes the random choices of a run. Each seed repeats the comparison.",
    ),
    Term(
        "Sobol design",
        r"Sobol(?! indices)",
        "A fixed sequence of runs that fills the inputs' ranges evenly.",
    ),
    Term(
        "Sobol indices",
        r"Sobol indices",
        "The shares of the predictions' variance that are due to each input, where the inputs vary "
        "independently.",
    ),
    Term("Standardized", r"standardized", "Shifted and scaled to a mean of 0 and an sd of 1."),
    Term(
        "Surrogate",
        r"surrogate",
        "The fitted model, which stands in for the simulator.",
    ),
    Term(
        "Total index",
        r"total index|\(total\)",
        "The share of the predictions' variance that would remain if every input but this one "
        "were known. It includes the input's interactions.",
    ),
    Term(
        "Warp",
        r"warp(?:s|ed)?",
        "A learned monotone transformation of an input or the target, such as a logarithm.",
    ),
)
