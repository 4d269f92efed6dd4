"""Compiles row functions to machine code. Rows that it declines run in the interpreter."""
