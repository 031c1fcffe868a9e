"""Try a read again, after longer and longer waits, where its failure may pass."""

import asyncio
import errno
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from palm_dist.errors import ResourceError

Result = TypeVar("Result")
# Long enough for a file server to come back from a hiccup, and short enough to wait for an error.
RETRY_DELAYS = (0.1, 0.5, 2.0)
_BUSY = (429, 500, 502, 503, 504)
_REFUSED = (401, 403)
_LONGEST_RETRY_AFTER = 30


def patiently(read: Callable[[], Result], *passing: type[Exception]) -> Result:
    """`read()`, tried again while it raises `OSError` or one of `passing`."""
    errors: tuple[type[Exception], ...] = (OSError, *passing)
    for delay in RETRY_DELAYS:
        try:
            return read()
        except errors:
            time.sleep(delay)
    return read()


async def back_off(request: Any, send: Callable[[Any], Awaitable[Any]]) -> Any:
    """An aiohttp middleware. Without it, fsspec takes a busy server's file for an absent one."""
    for delay in (*RETRY_DELAYS, None):
        response = await send(request)
        if response.status not in (*_BUSY, *_REFUSED):
            return response
        response.close()
        answer = f"The server answers {response.status} {response.reason} for "
        answer += str(request.url.with_query(None))  # which may hold a signature
        if response.status in _REFUSED:
            raise PermissionError(errno.EACCES, f"{answer}.")
        if delay is not None:
            asked = response.headers.get("Retry-After", "")
            await asyncio.sleep(min(int(asked), _LONGEST_RETRY_AFTER) if asked.isdigit() else delay)
    raise ResourceError(f"{answer}, {len(RETRY_DELAYS) + 1} times in a row. Try again later.")
