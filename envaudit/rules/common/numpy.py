"""The installed NumPy's major against the one that compiled packages were built for."""

from envaudit.model.findings import Prediction

COMPILED_FOR_1 = Prediction(
    "A module that was compiled using NumPy 1.x cannot be run in NumPy 2 as it may crash.",
    r"compiled using NumPy 1\.x cannot be run|_ARRAY_API not found|Failed to initialize NumPy: (?!No module)",
)
