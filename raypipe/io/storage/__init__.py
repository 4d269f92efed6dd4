"""Files and folders: all that the sources and sinks of every file format share.

Where files are kept:
files          `Location` and `File`, which put the next five together
uris           a path or URI as a file system and a path on it
stores         the same few operations on a local disk and on Arrow's file systems
fsspec         and on fsspec's, the web included
retries        which errors pass, and how long to wait for that
remote         reading and writing a remote file so that any request can be tried again
lock           one job at a time in a folder, on any of them
process        whether the process that left a file still runs

Reading: `file_source`, with listing, found_outputs, partitions, hive, table_formats,
wrong_format and new_files.
Writing: `file_sink`, with file_format, part_writer, parts, part_names, manifest and commit.
`overlaps` keeps a job's inputs, outputs and records from harming each other.
"""
