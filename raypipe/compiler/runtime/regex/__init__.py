"""`re`, for constant patterns.

`tree` simplifies Python's own parse of a pattern, `generating` writes a matcher for it over the
loops in `scanning`, and `calls` and `matches` are what users' functions see.
"""
