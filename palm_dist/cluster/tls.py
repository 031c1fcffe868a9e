"""Credentials: a folder of three files, named as in a Kubernetes TLS secret."""

import os
from pathlib import Path

from distributed import Security

from palm_dist.errors import InputError
from palm_dist.io.formats import import_extra
from palm_dist.io.paths import PathLike, absolute

AUTHORITY, CERTIFICATE, KEY = "ca.crt", "tls.crt", "tls.key"


def write_credentials(folder: PathLike) -> None:
    """Make `folder`, which only its owner can read, with a fresh key that is valid for a year."""
    import_extra("cryptography")
    fresh, target = Security.temporary(), Path(absolute(folder))
    if target.exists():
        raise InputError(f"{folder} already exists. Credentials need a new folder.")
    target.mkdir(mode=0o700)
    contents = {
        AUTHORITY: fresh.tls_ca_file,
        CERTIFICATE: fresh.tls_client_cert,
        KEY: fresh.tls_client_key,
    }
    for name, text in contents.items():
        (target / name).touch(mode=0o600)
        (target / name).write_text(text)


def credential_files(folder: PathLike) -> tuple[str, str, str]:
    """The paths of the authority, the certificate and the key."""
    authority, certificate, key = (
        str(Path(absolute(folder)) / name) for name in (AUTHORITY, CERTIFICATE, KEY)
    )
    for path in (authority, certificate, key):
        if not os.access(path, os.R_OK):
            raise InputError(
                f"Cannot read {path}. A folder of credentials holds {AUTHORITY}, {CERTIFICATE} "
                f"and {KEY}; palm-dist credentials makes one."
            )
    return authority, certificate, key


def read_credentials(folder: PathLike) -> Security:
    """Settings under which scheduler, workers and clients talk only to holders of `folder`."""
    authority, certificate, key = credential_files(folder)
    roles = ("client", "scheduler", "worker")
    return Security(
        require_encryption=True,
        tls_ca_file=authority,
        **{f"tls_{role}_cert": certificate for role in roles},
        **{f"tls_{role}_key": key for role in roles},
    )
