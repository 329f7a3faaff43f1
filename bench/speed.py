"""Posts per CPU-second, against the textbook way: `python -m bench.speed [--quick]`."""

import asyncio
import io
import json
import statistics
import time
from pathlib import Path

import psutil
import threadpoolctl
import torch
import typer
import uvloop

from bench import corpora
from bench.report import Report
from bench.textbook import Textbook
from feedsieve.model_repo.embedded import EmbeddedScorer
from feedsieve.schemas.settings import load_settings
from feedsieve.streams.files import FileStream
from feedsieve.workers.pipeline import Pipeline


def workloads():
    """Name, posts without their domains, their images' folder, and the ratio to reach."""
    tweets = corpora.read("mediaeval2016", "test") + corpora.read("everyday", "test")
    yield "short posts", [post | {"images": []} for post in tweets], "everyday", 3
    yield "articles", corpora.read("fakenewsnet", "test"), "fakenewsnet", None
    pictured = corpora.read("mediaeval2016", "train") + corpora.read("mediaeval2016", "test")
    distinct = {post["images"][0]: post for post in pictured if len(post["images"]) == 1}
    yield "posts with an image", [*distinct.values()] * 4, "mediaeval2016", 2


def cpu_seconds():
    """Of this process and of all its children, running or ended."""
    process = psutil.Process()
    ended = sum(process.cpu_times()[2:4])
    running = sum(sum(child.cpu_times()[:2]) for child in process.children(recursive=True))
    return time.process_time() + ended + running


def timed(work, *arguments):
    start = cpu_seconds()
    lines = work(*arguments)
    return cpu_seconds() - start, [json.loads(line)["score"] for line in lines]


def main(quick: bool = False):
    # One thread is each side's cheapest setting in CPU time.
    torch.set_num_threads(1)
    threadpoolctl.threadpool_limits(1)
    settings = load_settings(threads=1, device="cpu", images={"cache_size": 0})
    textbook, scorer = Textbook(settings), EmbeddedScorer(settings)

    def theirs(lines: list[bytes], folder: Path):
        return [textbook.score(line, folder) for line in lines]

    def ours(lines: list[bytes], folder: Path):
        output = io.BytesIO()
        limit = settings.pipeline.max_record_bytes
        stream = FileStream(io.BytesIO(b"\n".join(lines)), "-", {"verdicts": output.write}, limit)
        with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
            runner.run(Pipeline(stream, scorer, settings, folder=folder).run())
        return output.getvalue().splitlines()

    report = Report("work", "posts", "textbook /s", "feedsieve /s", "ratio", "median score gap")
    for name, posts, corpus, target in workloads():
        posts = [post | {"id": n, "domain": None} for n, post in enumerate(posts) if post["text"]]
        lines, folder = [json.dumps(post).encode() for post in posts], corpora.folder() / corpus
        for side in (theirs, ours):
            side(lines[:50], folder)
        rounds = [
            (timed(theirs, lines, folder), timed(ours, lines, folder))
            for _ in range(1 if quick else 3)
        ]
        slow, fast = (
            statistics.median(run[0] for run in side) for side in zip(*rounds, strict=True)
        )
        (_, expected), (_, scores) = rounds[0]
        gaps = [abs(a - b) for a, b in zip(expected, scores, strict=True) if b is not None]
        report.add(
            name,
            len(lines),
            f"{len(lines) / slow:,.0f}",
            f"{len(lines) / fast:,.0f}",
            f"{slow / fast:.1f}",
            f"{statistics.median(gaps):.5f}",
            target=str(target or ""),
            met=slow / fast >= (target or 0),
        )
    report.finish()


if __name__ == "__main__":
    typer.run(main)
