"""The command that learns from moderators' labels."""

from typing import Annotated

import typer

from .options import settings_for


def trainer(
    context: typer.Context,
    kafka: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Kafka brokers.")] = None,
) -> None:
    """Learn from the labels on Kafka until stopped, and promote what proves better."""
    settings = settings_for(context, {"kafka.bootstrap_servers": kafka})
    from ..trainer.service import run_trainer

    run_trainer(settings)
