"""python -m amxgemm load: amxgemmctl's load, with the formats that only Python reads well.

It fetches any name on the Hub, and becomes amxgemmctl, which alone decides what a model is. When
that meets a pickle or an .npz, it runs `_convert` on it.
"""

import argparse
import os
import shlex
import shutil
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from ._errors import Error, NotFoundError
from ._hub import download, is_hub_name

# amxgemmctl's, to which they go as they are.
_OPTIONS = (
    "socket", "name", "prefix", "variant", "layout", "store-as", "group-size", "activation-bits",
    "only",
)  # fmt: skip
_FLAGS = "stack-experts", "public", "replace"


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m amxgemm",
        description="Load a checkpoint as amxgemmctl does, also from .bin, .pt, .pth, .npz or a"
        " model's name on the Hugging Face Hub. No code from the checkpoint is run.",
    )
    parser.add_argument("command", choices=["load"])
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="a file, a folder or ORG/NAME")
    parser.add_argument("--revision", help="on the Hub: a branch, a tag or a commit")
    passed = parser.add_argument_group("as in `amxgemmctl --help`")
    for option in _OPTIONS:
        passed.add_argument(f"--{option}", dest=option, action="append", default=[])
    for flag in _FLAGS:
        passed.add_argument(f"--{flag}", dest=flag, action="store_true")
    arguments = parser.parse_intermixed_args(words)
    if arguments.revision and not any(map(is_hub_name, arguments.sources)):
        parser.error("--revision is for a name on the Hub, and not for a file or a folder")
    return arguments


def _find_amxgemmctl() -> str:
    """A service's PATH may have little but its virtual environment."""
    folders = [*os.get_exec_path(), "/usr/local/bin", "/usr/bin"]
    program = shutil.which("amxgemmctl", path=os.pathsep.join(folders))
    if program is None:
        raise NotFoundError(
            "amxgemmctl, which does the loading, is not on PATH; install amxgemmd's programs, or"
            " add their folder"
        )
    return program


def _load(arguments: argparse.Namespace) -> NoReturn:
    given = vars(arguments)
    command = [_find_amxgemmctl(), "load"]
    command += [f"--{option}={value}" for option in _OPTIONS for value in given[option]]
    command += [f"--{flag}" for flag in _FLAGS if given[flag]]
    variant = arguments.variant[-1] if arguments.variant else None
    paths = [
        download(source, arguments.revision, variant) if is_hub_name(source) else source
        for source in arguments.sources
    ]
    os.environ["AMXGEMM_CONVERTER"] = shlex.join([sys.executable, "-m", "amxgemm._convert"])
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that would be inherited
    os.execv(command[0], [*command, "--", *paths])


def main(words: Sequence[str]) -> NoReturn:
    try:
        _load(_parse(words))
    except (Error, OSError) as error:
        sys.exit(f"amxgemm: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    main(sys.argv[1:])
