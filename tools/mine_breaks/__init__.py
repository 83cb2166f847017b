"""Finds the pairs of releases whose imports fail, and writes `matrices/package_breaks.csv`."""
