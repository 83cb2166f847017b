"""The driver: too old, not loaded, mismatched with its library, or failing to start CUDA."""
