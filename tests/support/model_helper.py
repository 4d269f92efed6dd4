"""A user's own module, whose settings the script changes before it runs a job."""

OFFSET = 0
SKIPPED = set()


def shift(row):
    return {**row, "v": row["v"] + OFFSET}


def is_kept(row):
    return row["k"] not in SKIPPED
