"""Where files are kept. `raypipe.io.files` puts these together as `Location` and `File`.

uris      a path or URI as a file system and a path on it
stores    the same few operations on a local disk and on Arrow's file systems
fsspec    and on fsspec's, the web included
retries   which errors pass, and how long to wait for that
remote    reading and writing a remote file so that any request can be tried again
lock      one job at a time in a folder, on any of them
process   whether the process that left a file still runs
"""
