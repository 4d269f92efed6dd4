"""Blocks, origins, functions, failures and errors: what every other layer builds on."""
