"""triton against torch, and its ptxas against the GPUs and the driver."""
