"""Value-function iteration with a GP, on the growth model of Brock and Mirman without shocks:

    V(k) = max over k' of log(k^alpha - k') + beta V(k').

Capital depreciates fully, so the policy has the closed form k' = alpha beta k^alpha. The solver
does not use it; run this file to compare the two.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize.elementwise import find_root

from dklab import GPRegressor

POINT_COUNT = 14
REFIT_INTERVAL = 5  # in iterations; the kernel is kept in between
MAX_ITERATION_COUNT = 200
TOLERANCE = 1e-7  # on the range of the change in V


@dataclass(frozen=True)
class GrowthModel:
    """Capital is limited to the interval from `low` to `high`."""

    alpha: float = 0.36
    beta: float = 0.96
    low: float = 0.05
    high: float = 0.5

    def compute_policy(self, value: GPRegressor, capital: np.ndarray) -> np.ndarray:
        """Solve the first-order condition beta V'(k') = 1 / (k^alpha - k') for each k."""

        def compute_marginal_gain(saved: np.ndarray, output: np.ndarray) -> np.ndarray:
            return self.beta * value.gradient(saved[:, None])[:, 0] - 1 / (output - saved)

        output = capital**self.alpha
        lower, upper = np.full_like(output, self.low), np.minimum(0.999 * output, self.high)
        root = find_root(
            compute_marginal_gain, (lower, upper), args=(output,), tolerances={"xatol": 1e-10}
        )
        # With no change of sign, a limit binds.
        return np.where(root.success, root.x, np.where(root.f_bracket[0] > 0, upper, lower))

    def solve_value_function(self) -> tuple[GPRegressor, int]:
        """Iterate from V = 0. Return the GP of V, and the number of iterations."""
        capital = np.linspace(self.low, self.high, POINT_COUNT)
        X, values = capital[:, None], np.zeros(POINT_COUNT)
        value = GPRegressor(noise_std=0, warm_start=True).fit(X, values)
        for iteration in range(1, MAX_ITERATION_COUNT + 1):
            saved = self.compute_policy(value, capital)
            updated = np.log(capital**self.alpha - saved) + self.beta * value.predict(
                saved[:, None]
            )
            change, values = updated - values, updated
            if np.ptp(change) < TOLERANCE:
                # What remains is a geometric series in a constant (MacQueen, 1966).
                remainder = self.beta / (1 - self.beta) * change.mean()
                return value.update_targets(values + remainder), iteration
            if iteration % REFIT_INTERVAL:
                value.update_targets(values)
            else:
                value.fit(X, values)
        raise RuntimeError(f"V has not converged in {MAX_ITERATION_COUNT} iterations.")

    def compute_policy_error(self, value: GPRegressor) -> float:
        """Return the largest absolute error of k' at 500 values of k."""
        capital = np.linspace(self.low, self.high, 500)
        expected = self.alpha * self.beta * capital**self.alpha
        return float(np.abs(self.compute_policy(value, capital) - expected).max())


if __name__ == "__main__":
    model = GrowthModel()
    value, iteration_count = model.solve_value_function()
    print(f"Converged in {iteration_count} iterations on {POINT_COUNT} points ({value.summary_}).")
    print(f"Largest policy error: {model.compute_policy_error(value):.1e}")
