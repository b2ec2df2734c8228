"""Scikit-learn estimators and their predictive distributions."""
