"""Which inputs the data determine."""

from itertools import pairwise
from typing import Literal

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks
from scipy.stats import entropy

from dklab.analysis.calibration.posterior import Posterior
from dklab.analysis.calibration.sampler import Particles

__all__ = ["Identification", "classify_inputs", "find_modes"]

type Identification = Literal[
    "identified", "multimodal", "only jointly", "weakly identified", "not identified"
]

# A width is the exponential of a marginal's entropy, as a fraction of the prior's.
MAX_IDENTIFIED_WIDTH, MAX_WEAK_WIDTH = 0.5, 0.85
MIN_RIDGE_WIDTH = 0.2
MIN_RIDGE_RATIO = 3  # of the marginal's width to the width given the other inputs
REDRAW_COUNT = 512
BIN_COUNT = 40
MAX_VALLEY_RATIO = 0.15  # of the density between two modes to that of the lower one
MIN_MODE_MASS = 0.03


def classify_inputs(posterior: Posterior, particles: Particles) -> list[Identification]:
    """Classify each free input."""
    prior, rng = posterior.prior, posterior.make_rng("identification")
    statuses: list[Identification] = []
    for index, each in enumerate(prior.free_inputs):
        values, prior_values = particles.unit_points[:, index], posterior.prior_points[:, index]
        if each.is_discrete:
            counts = (
                np.unique_counts(prior.scale_from_unit(each, unit_values)).counts
                for unit_values in (values, prior_values)
            )
            # Less 1, so that one certain level has width 0.
            width, prior_width = (np.expm1(entropy(level_counts)) for level_counts in counts)
        else:
            width, prior_width = map(_compute_width, (values, prior_values))
        width /= max(prior_width, 1e-12)
        conditional_width = _compute_conditional_width(posterior, particles, index, rng)
        if width > max(MIN_RIDGE_WIDTH, MIN_RIDGE_RATIO * conditional_width):
            statuses.append("only jointly")
        elif not each.is_discrete and len(find_modes(values)) > 1:
            statuses.append("multimodal")
        elif width < MAX_IDENTIFIED_WIDTH:
            statuses.append("identified")
        else:
            statuses.append("weakly identified" if width < MAX_WEAK_WIDTH else "not identified")
    return statuses


def find_modes(values: np.ndarray) -> list[np.ndarray]:
    """Split a sample at the deep valleys of its density, and return each part's indices."""
    counts, edges = np.histogram(values, BIN_COUNT)
    density = gaussian_filter1d(np.pad(counts, 2).astype(float), 0.7)
    peaks, properties = find_peaks(density, prominence=0)
    peaks = peaks[properties["prominences"] > (1 - MAX_VALLEY_RATIO) * density[peaks]]
    valleys = [low + density[low:high].argmin() for low, high in pairwise(peaks)]
    labels = np.digitize(values, edges[np.array(valleys, int) - 2])
    parts = [np.flatnonzero(labels == label) for label in range(len(peaks))]
    return [part for part in parts if len(part) >= MIN_MODE_MASS * len(values)]


def _compute_width(values: np.ndarray) -> float:
    """From the spacings of evenly spaced quantiles, which adapt to modes of any width."""
    spacings = np.diff(np.quantile(values, np.linspace(0, 1, BIN_COUNT + 1)))
    return float(BIN_COUNT * np.exp(np.log(spacings.clip(1e-300)).mean()))


def _compute_conditional_width(
    posterior: Posterior, particles: Particles, index: int, rng: np.random.Generator
) -> float:
    """The rate at which Metropolis accepts another value from the prior, for this input alone."""
    prior, sample = posterior.prior, rng.integers(len(particles.unit_points), size=REDRAW_COUNT)
    points = particles.unit_points[sample]
    points[:, index] = rng.choice(posterior.prior_points[:, index], REDRAW_COUNT)
    log_densities = posterior.compute_log_density(posterior.evaluate_points(points))
    changes = log_densities - particles.log_densities[sample]
    is_changed = (prior.to_rows(points) != prior.to_rows(particles.unit_points[sample])).any(1)
    changes = changes[is_changed & np.isfinite(changes)]
    return float(np.exp(changes.clip(max=0)).mean()) if len(changes) else 1
