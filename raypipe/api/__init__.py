"""What users call. The names are exported from `raypipe`."""
