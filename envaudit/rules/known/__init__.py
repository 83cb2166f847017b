"""The known-error entries, as one rule."""
