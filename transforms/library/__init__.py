"""Ready-made functions."""
