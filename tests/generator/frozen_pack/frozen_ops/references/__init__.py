"""Each op in float64 NumPy, for checking only."""
