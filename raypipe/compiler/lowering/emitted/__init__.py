"""The code that is emitted for each primitive, and for the built-ins that only concern types."""
