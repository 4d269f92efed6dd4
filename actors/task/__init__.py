"""One task in a worker: reading its input, running its steps, and flushing."""
