"""From the command line's flags to settings."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from ..schemas.settings import Settings


class Flags:
    """The flags that stand before a command's name."""

    def __init__(self, assignments: Sequence[str], **named: object) -> None:
        self.values: dict[str, object] = {}
        for assignment in assignments:
            key, equals, value = assignment.partition("=")
            if not equals:
                raise typer.BadParameter(f"{assignment} is not KEY=VALUE", param_hint="--set")
            self.values[key] = value
        self.values |= {key: value for key, value in named.items() if value is not None}


def settings_for(context: typer.Context, flags: dict[str, object] | None = None) -> "Settings":
    """Load the settings and start the logs. `flags` are the command's own, by dotted key."""
    from ..schemas.settings import load_settings
    from .logs import configure_logs

    given = {key: value for key, value in (flags or {}).items() if value is not None}
    nested: dict[str, Any] = {}
    for key, value in (context.obj.values | given).items():
        *sections, name = key.split(".")
        level = nested
        for section in sections:
            level = level.setdefault(section, {})
            if not isinstance(level, dict):
                raise typer.BadParameter(
                    f"{section} is a section, not a setting", param_hint="--set"
                )
        level[name] = value
    settings = load_settings(**nested)
    configure_logs(settings.log_level)
    return settings
