"""The `msan` command: the only place that prints. Each command is a thin call of one Python verb."""

from msan.cli.commands import main

__all__ = ["main"]
