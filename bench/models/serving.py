"""A private daemon for an evaluation."""

import contextlib
import os
from collections.abc import Iterator

import service


@contextlib.contextmanager
def daemon(*options: str, threads: int = 0) -> Iterator[service.Service]:
    """The default daemon of this process and its children; by default with a thread a CPU."""
    count = str(threads or len(os.sched_getaffinity(0)))
    with service.serve(os.environ["AMXGEMM_BUILD"], "--threads", count, *options) as running:
        os.environ["AMXGEMM_SOCKET"] = str(running.socket)
        yield running
