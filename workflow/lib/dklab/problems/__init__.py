"""The built-in problems: formulas with a known answer, and one real table."""
