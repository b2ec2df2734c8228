"""The deep kernel estimator."""
