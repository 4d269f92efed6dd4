"""The same small job as a script for each engine: `python -m SCRIPT ENGINE INPUT OUTPUT`."""
