"""NumPy's major against the one that compiled packages were built for."""
