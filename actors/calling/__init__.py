"""Building and calling users' functions."""
