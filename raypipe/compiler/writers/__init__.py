"""Arrow columns to files' bytes, by loops that are compiled once in each process.

They give the very bytes that the writers in `raypipe.io` do, and leave to those what is unusual.
"""
