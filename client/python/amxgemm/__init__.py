"""Matrix multiplication against weights that amxgemmd holds for many processes.

    client = amxgemm.connect()
    weight = client.register(w, "layer")  # n x k
    c = client.matmul(weight, a)  # a @ w.T

Arrays are NumPy's or PyTorch's. `Client.build_model` and `open_model` deal in whole models, and
`amxgemm.torch.share` moves one of PyTorch's into the daemon.
"""

from ._client import Client, connect
from ._draft import Draft
from ._errors import (
    BusyError,
    DeniedError,
    Error,
    ExistsError,
    InvalidError,
    LimitError,
    NoMemoryError,
    NotFoundError,
    StillRunningError,
    UnavailableError,
    UnsupportedError,
    WorkLostError,
)
from ._library import Activation, DType
from ._model import Entry, Model, ModelInfo
from ._op import Op
from ._routing import Routing
from ._ticket import Ticket
from ._weight import Weight, WeightInfo

__all__ = [
    "Activation",
    "BusyError",
    "Client",
    "DType",
    "DeniedError",
    "Draft",
    "Entry",
    "Error",
    "ExistsError",
    "InvalidError",
    "LimitError",
    "Model",
    "ModelInfo",
    "NoMemoryError",
    "NotFoundError",
    "Op",
    "Routing",
    "StillRunningError",
    "Ticket",
    "UnavailableError",
    "UnsupportedError",
    "Weight",
    "WeightInfo",
    "WorkLostError",
    "connect",
]
