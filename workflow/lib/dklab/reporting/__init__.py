"""Findings, figures and the HTML report."""
