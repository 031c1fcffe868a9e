"""Errors, warnings and notes, as one plain line each on standard error."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from typing import Any

import click

from palm_dist.cli.signals import tidy_on_signals
from palm_dist.cluster.start_up import collect_garbage_seldom, defer_import
from palm_dist.errors import InputError, ResourceError
from palm_dist.progress.terminal import progress_log


def note(message: str) -> None:
    click.echo(message, err=True)


@contextlib.contextmanager
def _log_as_notes() -> Iterator[None]:
    logger, handler = logging.getLogger("palm_dist"), logging.StreamHandler()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


class PlainErrors(click.Group):
    """Shows what the user can mend without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        collect_garbage_seldom()
        defer_import("scipy.stats")  # scikit-learn imports it, in a fifth of a small fit's time
        with warnings.catch_warnings(), tidy_on_signals(), progress_log(), _log_as_notes():
            warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
            try:
                return super().invoke(ctx)
            except BrokenPipeError:  # click ends quietly when, say, `head` has had enough
                raise
            except (InputError, ResourceError, OSError) as error:
                raise click.ClickException(str(error)) from error
