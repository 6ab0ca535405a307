"""Runs `python -m amxgemm load`."""

import os
import subprocess
import sys

from service import TIMEOUT_SECONDS

BUILD = os.environ["AMXGEMM_BUILD"]


def load(*arguments, status=0, **variables):
    """Returns stderr."""
    done = subprocess.run(
        [sys.executable, "-m", "amxgemm", "load", *arguments],
        env=os.environ | {"PATH": f"{BUILD}:{os.environ['PATH']}"} | variables,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done.stderr
