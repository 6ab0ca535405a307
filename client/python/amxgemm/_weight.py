"""What a client knows about a weight."""

from dataclasses import dataclass, field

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


@dataclass(frozen=True)
class WeightInfo(Weight):
    """A weight that was looked up by name."""

    group_size: int
    """0 unless a channel has several scales."""
    packed_bytes: int
    public: bool
    transient: bool
    content_hash: bytes
    activation_bits: int
    """8 or 16; or 0, for a floating weight."""
