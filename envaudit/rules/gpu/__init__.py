"""The GPUs: no kernels for one, a feature that it lacks, or one that is lost or hidden."""
