"""Capturing, analysing and rewriting users' functions."""
