"""A running count for a person who waits on a file."""

import sys
from collections import Counter


def counting(counts: Counter[str]) -> None:
    # Where verdicts scroll by, they are the progress.
    if sys.stderr.isatty() and not sys.stdout.isatty():
        print(f"{counts.total():,} records", end="\r", file=sys.stderr)
