"""The protocols of sources and sinks, and those that are built in."""
