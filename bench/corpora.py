"""The public corpora, in the folder that CORPORA names."""

import json
import os
import sys
from pathlib import Path


def folder():
    if not (path := Path(os.environ.get("CORPORA", "corpora"))).is_dir():
        sys.exit("Set CORPORA to the folder of the corpora")
    return path.absolute()


def read(corpus, split):
    lines = (folder() / corpus / f"{split}.jsonl").read_bytes().splitlines()
    return [json.loads(line) for line in lines]
