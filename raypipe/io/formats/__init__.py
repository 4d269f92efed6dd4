"""A file for each format. `raypipe.io.storage` gives them listing, staging and the commit."""
