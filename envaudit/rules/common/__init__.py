"""What several rules share. No module here defines one."""
