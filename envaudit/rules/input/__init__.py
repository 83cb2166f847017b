"""What the user gave, and envaudit could not take into account."""
