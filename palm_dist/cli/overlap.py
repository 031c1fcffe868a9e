"""Every command refuses, before it starts, an output that overlaps one of its inputs."""

import functools
from collections.abc import Iterator
from typing import Any

import click

# Options with these names are written to; so are those of the type `OUTPUT`.
_OUTPUTS = ("output", "std", "checkpoint")
# Options with these placeholders, and all arguments, are read.
_INPUTS = ("FILE", "FOLDER", "PATH", "MODEL", "DATA", "STORE")
OUTPUT = click.Path(readable=False)


def guard(command: click.Command) -> click.Command:
    """Add the check to `command`, or to each command of a group."""
    for inner in getattr(command, "commands", {}).values():
        guard(inner)
    outputs = [parameter for parameter in command.params if is_output(parameter)]
    inputs = [
        parameter
        for parameter in command.params
        if parameter not in outputs
        and (isinstance(parameter, click.Argument) or parameter.metavar in _INPUTS)
    ]
    if outputs and (run := command.callback):

        @functools.wraps(run)
        def guarded(**values: Any) -> Any:
            from palm_dist.io.write.overlap import require_apart

            require_apart(_paths(outputs, values), _paths(inputs, values))
            return run(**values)

        command.callback = guarded
    return command


def is_output(parameter: click.Parameter) -> bool:
    return parameter.name in _OUTPUTS or parameter.type is OUTPUT


def _paths(parameters: list[click.Parameter], values: dict[str, Any]) -> Iterator[str]:
    for parameter in parameters:
        given = values[str(parameter.name)]
        yield from filter(None, given if isinstance(given, tuple) else [given])
