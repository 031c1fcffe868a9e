"""The file that describes a fit's SLURM jobs. docs/clusters.md lists its keys."""

import re
import tomllib
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any

from dask.utils import parse_bytes, parse_timedelta

from palm_dist.cluster.processes import require_worker_memory
from palm_dist.errors import InputError
from palm_dist.io.paths import PathLike, absolute

_WALL_TIME = re.compile(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)")


@dataclass(frozen=True)
class SlurmSettings:
    """`jobs` jobs are kept in the queue, each with `processes` workers on `cores` and `memory`."""

    jobs: int
    cores: int
    memory: str
    walltime: str
    processes: int = 1
    partition: str = ""
    account: str = ""
    sbatch: list[str] = field(default_factory=list)
    setup: list[str] = field(default_factory=list)
    python: str = ""
    host: str = ""
    interface: str = ""
    folder: str = "."
    lifetime: str = ""
    poll: str = "10s"

    def __post_init__(self) -> None:
        for key in fields(self):
            _require_kind(key.name, getattr(self, key.name), key.type)
        if self.cores % self.processes:
            raise InputError(f"{self.processes} processes cannot share {self.cores} cores evenly.")
        if self.host and self.interface:
            raise InputError("Give host or interface, not both.")
        require_worker_memory(self.worker_memory)
        if not 0 < self.lifetime_seconds < self.wall_seconds or self.poll_seconds <= 0:
            raise InputError("lifetime must be shorter than walltime, and all times above zero.")

    @classmethod
    def read(cls, path: PathLike) -> "SlurmSettings":
        try:
            given = tomllib.loads(Path(absolute(path)).read_text(encoding="utf-8-sig"))
            known = [key.name for key in fields(cls)]
            if unknown := [name for name in given if name not in known]:
                raise InputError(f"There is no key {unknown[0]!r}. The keys: {', '.join(known)}.")
            needed = [k.name for k in fields(cls) if k.default is k.default_factory is MISSING]
            if missing := [name for name in needed if name not in given]:
                raise InputError(f"It must give {', '.join(missing)}.")
            return cls(**given)
        except ValueError as error:
            raise InputError(f"In {path}: {error}") from error

    @property
    def worker_memory(self) -> int:
        return int(self._amount("memory", parse_bytes, "16GB")) // self.processes

    @property
    def wall_seconds(self) -> int:
        if (parts := _WALL_TIME.fullmatch(self.walltime)) is None:
            raise InputError(f'walltime must be "[days-]HH:MM:SS"; got {self.walltime!r}.')
        days, hours, minutes, seconds = (int(part or 0) for part in parts.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds

    @property
    def lifetime_seconds(self) -> float:
        """When a worker hands over its results and leaves, some way short of the wall time."""
        if self.lifetime:
            return self._amount("lifetime", parse_timedelta, "50m")
        return max(0.5 * self.wall_seconds, 0.95 * self.wall_seconds - 120)

    @property
    def poll_seconds(self) -> float:
        return self._amount("poll", parse_timedelta, "10s")

    def _amount(self, name: str, parse: Any, example: str) -> float:
        text = getattr(self, name)
        try:
            return float(parse(text))
        except (ValueError, KeyError, IndexError) as error:
            raise InputError(f'{name} must be like "{example}"; got {text!r}.') from error


def _require_kind(name: str, value: Any, kind: Any) -> None:
    if kind is int:
        is_right, wanted = type(value) is int and value > 0, "a whole number from 1"
    elif kind is str:
        is_right, wanted = isinstance(value, str), "text in quotes"
    else:
        is_right = isinstance(value, list) and all(isinstance(item, str) for item in value)
        wanted = "a list of texts in quotes"
    if not is_right:
        raise InputError(f"{name} must be {wanted}; got {value}.")
