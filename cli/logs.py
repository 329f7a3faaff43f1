"""Logs go to standard error: for a person on a terminal, as JSON anywhere else."""

import logging
import sys

import structlog


def configure_logs(level: str) -> None:
    renderer = (
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso"),
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: structlog.PrintLogger(sys.stderr),
    )
    # These repeat each failure many times over, and at their lower levels they quote posts.
    for library in ("aiokafka", "faust", "mode", "huggingface_hub"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
