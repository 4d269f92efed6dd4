"""Blocks of rows, their columns, keys, types and origins."""
