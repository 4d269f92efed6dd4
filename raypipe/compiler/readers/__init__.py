"""Files' bytes to Arrow columns, by loops that are compiled once in each process.

They take only what is usual, and mark the rest for the readers in `raypipe.io`, which define what
every line means.
"""
