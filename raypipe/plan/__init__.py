"""The graph of a job, its rewrites, and its cutting into stages."""
