"""Cross-validated fits, their metrics, paired comparisons and rankings."""
