"""Other compiled packages, against torch, CUDA and the GPUs."""
