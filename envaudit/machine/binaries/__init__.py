"""What the compiled files of an environment say: what will load, in which version, and for which GPUs."""
