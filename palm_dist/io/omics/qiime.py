"""Unpack a QIIME 2 artifact: a zip file whose folder `<uuid>/data` holds a BIOM or a text table."""

import contextlib
import re
import tempfile
import zipfile
from collections.abc import Iterator

from palm_dist.errors import InputError
from palm_dist.io.options import listing
from palm_dist.io.paths import open_file
from palm_dist.io.sizes import require_room


@contextlib.contextmanager
def artifact_table(path: str) -> Iterator[str]:
    """The path of a copy of the table, for the length of the block."""
    with open_file(path) as file, zipfile.ZipFile(file) as archive:
        data = [name for name in archive.namelist() if re.fullmatch(r"[^/]+/data/[^/]+", name)]
        tables = [name for name in data if name.endswith((".biom", ".tsv"))]
        if len(tables) != 1:
            held = listing([name.rpartition("/")[2] for name in data]) or "no data"
            raise InputError(f"{path} holds {held}, and not one table such as a FeatureTable.")
        require_room(archive.getinfo(tables[0]).file_size, f"{path} declares a table")
        with tempfile.TemporaryDirectory() as folder:
            yield archive.extract(tables[0], folder)
