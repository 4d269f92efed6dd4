"""What a step is, and what it may ask of the worker that runs it."""
