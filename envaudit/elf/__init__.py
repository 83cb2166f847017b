"""ELF files, fat binaries and glibc's dynamic loader, from the bytes alone. Nothing here knows of torch."""
