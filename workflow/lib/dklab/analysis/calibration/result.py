"""A calibration's result, in the user's names, units and types."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import chi2

from dklab.analysis.acquisition import check_batch_size, check_joint_posterior
from dklab.analysis.calibration.identification import classify_inputs
from dklab.analysis.calibration.implausibility import (
    compute_implausibility,
    compute_implausibility_cutoff,
)
from dklab.analysis.calibration.posterior import Posterior
from dklab.analysis.calibration.run_selection import select_posterior_rows
from dklab.analysis.calibration.sampler import compute_diagnostics
from dklab.analysis.user_inputs import make_input_table
from dklab.data.dataset import Column
from dklab.io.columns import TableConverter
from dklab.utils.errors import InputError
lazy from dklab.analysis.calibration.findings import list_findings

__all__ = ["CREDIBLE_LEVEL", "Calibration"]

CREDIBLE_LEVEL = 0.9
MIN_PARTICLE_COUNT = 2000
MIN_P_VALUE = 1e-3  # of the chi-squared test of all values together


class Calibration:
    """The posterior of the inputs. docs/calibration.md describes the public attributes.

    Attributes
    ----------
    columns : one for each input of `posterior.space`
    rows : every particle, as a matrix; `samples` are the first
    scored_points : unit points of the prior and the posterior, and their implausibilities
    """

    def __init__(self, posterior: Posterior, columns: list[Column], sample_count: int) -> None:
        self.posterior, self.columns = posterior, columns
        self.particles = posterior.draw_particles(max(sample_count, MIN_PARTICLE_COUNT))
        points = posterior.shuffle_particles(self.particles)
        self.rows = posterior.prior.to_rows(points)
        self.samples = self._make_table(self.rows[:sample_count])
        self.is_converged = self.particles.is_converged
        self.best_point = posterior.find_best_point(self.particles)
        self.best_row = posterior.prior.to_rows(self.best_point[None])[0]
        self.best_fit: dict[str, Any] = self._make_table(self.best_row[None]).to_dict("records")[0]

        likelihood, value_count = posterior.likelihood, len(posterior.likelihood.labels)
        scored_points = np.vstack([posterior.prior_points, points, self.best_point])
        moments = posterior.predict_factors(scored_points)
        misfits = likelihood.compute_misfit(moments)[0]
        self.implausibility_cutoff = compute_implausibility_cutoff(value_count)
        scores = likelihood.compute_implausibility(moments)
        self.scored_points = scored_points, scores
        is_plausible = scores <= self.implausibility_cutoff
        self.plausible_fraction = float(is_plausible[: len(posterior.prior_points)].mean())
        self.chi_squared = float(misfits[-1])
        self.is_matched = bool(np.any(is_plausible & (chi2.sf(misfits, value_count) > MIN_P_VALUE)))

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each input that is not fixed."""
        prior, tail = self.posterior.prior, (1 - CREDIBLE_LEVEL) / 2
        quantiles = np.quantile(self.rows, [tail, 0.5, 1 - tail], axis=0, method="inverted_cdf")
        table, records = self._make_table(quantiles), []
        for index, each in zip(prior.free_indices, prior.free_inputs, strict=True):
            lower, median, upper = [np.nan] * 3 if each.values else table.iloc[:, index]
            is_number = self.columns[index]["kind"] == "number"
            values = self.rows[:, index] if is_number else np.array([np.nan])
            records.append(
                {"best_fit": self.best_fit[each.name], "mean": values.mean(), "std": values.std()}
                | {"lower": lower, "median": median, "upper": upper}
            )
        r_hats, effective_sizes = compute_diagnostics(self.particles.unit_points)
        names = pd.Index([each.name for each in prior.free_inputs], name="input")
        return pd.DataFrame(records, names).assign(
            best_fit=pd.Series({name: self.best_fit[name] for name in names}, dtype=object),
            identification=classify_inputs(self.posterior, self.particles)
            if self.is_matched
            else "no match",
            r_hat=r_hats,
            effective_sample_size=effective_sizes.round().astype(int),
        )

    @cached_property
    def residuals(self) -> pd.DataFrame:
        """A row for each observed value, with its prediction at the best fit."""
        likelihood = self.posterior.likelihood
        moments = self.posterior.predict_factors(self.best_point[None])
        means, stds = likelihood.predict_values(moments)
        columns = {
            "value": likelihood.observations.values,
            "std": likelihood.observations.stds,
            "predicted": means[0],
            "surrogate_std": stds[0],
            "z_score": likelihood.compute_z_scores(moments)[0],
        }
        return pd.DataFrame(columns, pd.Index(likelihood.labels, name="target"))

    @property
    def unidentified_inputs(self) -> list[str]:
        return list(self.summary.index[self.summary["identification"] != "identified"])

    @cached_property
    def findings(self) -> list[str]:
        """The result as sentences; the first is the main one."""
        return list_findings(self)

    def compute_implausibility(self, X: Any) -> np.ndarray:
        """Return each row's largest absolute z-score; infinity where no run would succeed."""
        space = self.posterior.space
        rows = space.encode_missing_levels(TableConverter(self.columns).to_matrix(X))
        is_category = np.array([bool(each.values) for each in space.inputs])
        if np.isnan(rows).any() or (rows[:, is_category] < 0).any():
            raise InputError("X has a missing input or an unknown category.")
        return compute_implausibility(self.posterior, rows)

    def suggest(self, count: int) -> pd.DataFrame:
        """Return the runs that would most reduce the surrogates' error in the posterior."""
        check_batch_size(count)
        for emulator in self.posterior.likelihood.emulators:
            check_joint_posterior(emulator.estimator)
        return self._make_table(select_posterior_rows(self.posterior, count))

    def __repr__(self) -> str:
        return "\n".join([*self.findings, "", self.summary.to_string(float_format="{:.5g}".format)])

    def _make_table(self, rows: np.ndarray) -> pd.DataFrame:
        return make_input_table(rows, self.posterior.space, self.columns)
