"""The machine and its installs: the driver, environments, compiled files and images."""
