"""Checkpoints and replay, and the formats in which they are stored."""
