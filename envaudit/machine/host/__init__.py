"""The host half of a snapshot: the running machine, its NVIDIA driver and its GPUs."""
