"""Python's built-in functions and methods, written in the Python that the compiler takes.

This code is compiled as users' functions are, with these differences:

- It may call `primitives`, and read the fields of a stand-in.
- Integers wrap at 64 bits, with no check.
- `array[i]` and `len(array)` work on bytes and NumPy arrays. An index out of range declines.
- `raise ValueError` says that Python would surely raise that, so a user's `except` may catch it.
  Where in doubt, `decline()`.
"""
