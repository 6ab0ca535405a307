"""amxgemmctl's converter: reads a pickle or an .npz, and writes safetensors to standard output.

Each is read by its own library's safe loader.
"""

import errno
import json
import os
import pickle
import re
import signal
import sys
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ._array import Array
from ._errors import Error, InvalidError, LimitError, UnsupportedError
from ._library import MAX_RANK
from ._types import to_bytes, type_of

# Under which trainers save a model, beside its optimiser and the like.
_NESTS = "state_dict", "model_state_dict", "model_state", "model", "module", "net"
_FIRST_SAFE_TORCH = 2, 6  # before it, weights_only could be evaded: CVE-2025-32434
_HEADER_BYTES_PER_TENSOR = 128 + 22 * MAX_RANK  # besides its name


def convert(path: Path, out: IO[bytes]) -> None:
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    try:
        names = zipfile.ZipFile(path).namelist() if is_zip else []
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise InvalidError("it is cut off or damaged; download or copy it again") from None
    if is_zip and not any(name.endswith("data.pkl") for name in names):
        _convert_npz(path, out)
    else:
        tensors = dict(_tensors_in(_state_dict_in(_unpickle(path, is_zip)), "", path.stem))
        _write(out, tensors, tensors.__getitem__)


def _unpickle(path: Path, is_zip: bool) -> object:
    try:
        import torch
    except ImportError as error:
        raise UnsupportedError(
            f"reading a pickle needs torch ({error}); pip install torch"
        ) from None
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < _FIRST_SAFE_TORCH:
        raise UnsupportedError(
            f"torch {torch.__version__} cannot read it without risk of running code from it;"
            " upgrade to 2.6 or later"
        )
    try:
        return torch.load(path, "cpu", weights_only=True, mmap=is_zip)
    except pickle.UnpicklingError as error:
        culprit = re.search(r"GLOBAL (\S+)", str(error))
        raise UnsupportedError(
            f"it is damaged, or holds more than tensors{f' ({culprit[1]})' if culprit else ''}"
            " and could run code; if you trust it, load it yourself and save its state_dict"
        ) from None
    except Exception as error:  # a damaged pickle can raise anything
        raise InvalidError(f"torch cannot read it: {error!r}") from None


def _state_dict_in(saved: object) -> object:
    if isinstance(saved, Mapping):
        for key in _NESTS:
            if isinstance(saved.get(key), Mapping) and any(_tensors_in(saved[key], "", "")):
                return _state_dict_in(saved[key])
    return saved


def _tensors_in(saved: Any, path: str, default: str, depth: int = 0) -> Iterator[tuple[str, Array]]:
    """Named by their keys with dots between, as a module's are. An optimiser's are left out."""
    if depth > 32:
        raise InvalidError(f"it nests without end, at {path[:40]}...")
    if isinstance(saved, sys.modules["torch"].Tensor):
        yield path or default, saved.detach()
    elif isinstance(saved, Mapping | list | tuple):
        items = dict(saved) if isinstance(saved, Mapping) else dict(enumerate(saved))
        for key, value in items.items() if "param_groups" not in items else ():
            yield from _tensors_in(value, f"{path}.{key}" if path else str(key), default, depth + 1)


def _convert_npz(path: Path, out: IO[bytes]) -> None:
    def read(name: str) -> NDArray[Any] | None:
        try:
            array = archive[name]
        except (
            ValueError,
            EOFError,
            MemoryError,
            RuntimeError,
            zipfile.error,
            zlib.error,
        ) as error:
            raise InvalidError(f"NumPy will not read {name}: {error}") from None
        if not isinstance(array, np.ndarray):
            raise InvalidError(f"{name} is no array, so this zip archive is no .npz")
        if array.dtype.kind in "SU":
            print(f"amxgemm: leaving out {name}, which is text", file=sys.stderr)
            return None
        return array

    with np.load(path, allow_pickle=False) as archive:
        _write(out, archive.files, read)


def _write(out: IO[bytes], names: Collection[str], read: Callable[[str], "Array | None"]) -> None:
    """One tensor is in memory at a time, so the header goes last, in room that is left for it."""
    room = sum(len(json.dumps(name)) + _HEADER_BYTES_PER_TENSOR for name in names) // 64 * 64 + 120
    header, end = {}, 0
    out.seek(8 + room)
    for name in names:
        if (array := read(name)) is None:
            continue
        if name == "__metadata__" or array.ndim > MAX_RANK:
            raise LimitError(f"a model cannot hold {name}, of the shape {tuple(array.shape)}")
        type_ = type_of(name, array)
        start, end = end, end + out.write(to_bytes(array).data)
        header[name] = {"dtype": type_, "shape": array.shape, "data_offsets": (start, end)}
    if not header:
        raise InvalidError("it has no tensors")
    out.seek(0)
    out.write(room.to_bytes(8, "little") + json.dumps(header).encode().ljust(room))


def main(path: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        with open(os.dup(1), "wb") as out:
            os.dup2(2, 1)  # whatever a library prints
            convert(path, out)
    except (Error, OSError) as error:
        is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        sys.exit(
            f"amxgemm: {path}: {error}" + is_full * "; set TMPDIR to a folder with room for it"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
