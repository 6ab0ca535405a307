"""Runs a PyTorch model's linear layers in amxgemmd, on one copy of the weights for all workers."""

from . import _aten as _aten  # these two fill in the tables of _weight
from . import _methods as _methods
from ._pretrained import from_pretrained
from ._report import Report, report
from ._share import share, unshare
from ._tensor import zeros
from ._weight import SharedWeight

__all__ = ["Report", "SharedWeight", "from_pretrained", "report", "share", "unshare", "zeros"]
