"""What a client knows about a weight."""

from dataclasses import dataclass, field
from typing import get_args

from . import _library as c
from ._hold import Hold
from ._library import DType


@dataclass(frozen=True)
class Weight:
    """n output channels by k inputs. It means the same to every client of the daemon."""

    id: int
    n: int
    k: int
    dtype: DType
    """As stored."""
    experts: int = field(default=0, kw_only=True)
    """0 unless it is a stack, of so many weights of n x k."""
    _hold: Hold | None = field(default=None, kw_only=True, repr=False, compare=False)
    """On the version of the model that it was taken from."""


@dataclass(frozen=True)
class WeightInfo(Weight):
    """A weight that was looked up by name, or taken from a model."""

    group_size: int
    """0 unless a channel has several scales."""
    packed_bytes: int
    public: bool
    transient: bool
    content_hash: bytes
    activation_bits: int
    """8 or 16; or 0, for a floating weight."""


def weight_info(info: c.Info, hold: Hold | None = None) -> WeightInfo:
    return WeightInfo(
        id=info.id,
        n=info.n,
        k=info.k,
        dtype=get_args(DType)[info.dtype - 1],
        group_size=info.group_size,
        packed_bytes=info.packed_bytes,
        public=bool(info.flags & c.PUBLIC),
        transient=bool(info.flags & c.TRANSIENT),
        content_hash=bytes(info.content_hash),
        activation_bits=info.activation_bits,
        experts=info.experts,
        _hold=hold,
    )
