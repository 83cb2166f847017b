"""torch itself: missing, CPU-only, installed twice, or wrong for this Python or platform."""
