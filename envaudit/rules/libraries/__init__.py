"""The CUDA runtime, cuBLAS, NCCL and the other libraries that torch loads."""
