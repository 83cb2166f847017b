"""What builds extensions: nvcc against torch, the GPUs and gcc."""
