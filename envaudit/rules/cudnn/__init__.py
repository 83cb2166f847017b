"""The cuDNN that will load, against torch and the GPUs."""
