"""Lists a model's tensors, and decides which of them can live in the daemon."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import torch
from torch import nn

from .._errors import InvalidError
from .._library import Layout
from ._activations import CONV1D, class_of
from ._experts import stack_layout
from ._products import FLOATING
from ._weight import SharedWeight

_ATTENTION = {"in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight"}


@dataclass
class Part:
    """One tensor, and every place that the model has it in."""

    tensor: torch.Tensor
    places: dict[str, tuple[nn.Module, str]] = field(default_factory=dict)
    """The module and its attribute, by path."""
    layout: Layout | None = None
    """None if the tensor stays in each process."""
    source: str | None = None
    """The entry of the daemon's model that has its values, if one does."""
    blocks: list[list[str]] = field(default_factory=list)
    """Or else the entries that a stack is made of, as `Stored` takes them."""
    dtype: torch.dtype | None = None
    """That it is to get, if not the tensor's."""
    is_excluded: bool = False

    @property
    def path(self) -> str:
        return min(self.places)

    @property
    def entries(self) -> list[list[str]]:
        return [[self.source]] if self.source else self.blocks

    @property
    def is_quantised(self) -> bool:
        """By a library whose layers do their own arithmetic."""
        return any(
            hasattr(module, "quantization_scheme") for module, _ in self.places.values()
        ) or (
            isinstance(self.tensor, nn.Parameter)
            and (type(self.tensor) is not nn.Parameter or self.tensor.element_size() == 1)
        )

    @property
    def is_multiplied(self) -> bool:
        return any(not isinstance(module, nn.Embedding) for module, _ in self.places.values())

    @property
    def is_saved(self) -> bool:
        """Whether a checkpoint would have it."""
        return any(
            attribute in module._parameters
            or attribute in module._buffers.keys() - module._non_persistent_buffers_set
            for module, attribute in self.places.values()
        )

    def describe(self) -> str:
        ties = "".join(f", tied to {path}" for path in sorted(self.places)[1:])
        kind = f"shared {self.layout}" if self.layout else "local"
        return f"{kind} {self.tensor.dtype} {list(self.tensor.shape)}{ties}"


def is_conv1d(module: nn.Module) -> bool:
    return class_of(module) == CONV1D


def take_inventory(model: nn.Module, exclude: Collection[str]) -> list[Part]:
    modules = dict(model.named_modules(remove_duplicate=False))
    excluded: set[nn.Module] = set()
    for pattern in exclude:
        matches = [module for path, module in modules.items() if fnmatchcase(path, pattern)]
        if not matches:
            raise InvalidError(f"exclude has {pattern!r}, which matches no module of the model")
        excluded.update(inner for module in matches for inner in module.modules())

    parts: dict[int, Part] = {}
    for prefix, module in modules.items():
        for attribute, tensor in _tensors_of(module):
            path = f"{prefix}.{attribute}".removeprefix(".")
            if isinstance(tensor, SharedWeight):
                raise InvalidError(f"the model is shared already: {path} is in the daemon")
            if not tensor.is_cpu and not tensor.is_meta:
                raise InvalidError(f"{path} is on the device {tensor.device}, not the CPU")
            parts.setdefault(id(tensor), Part(tensor)).places[path] = module, attribute

    for part in parts.values():
        part.source = part.path
        tensor, places = part.tensor, part.places.values()
        part.is_excluded = any(module in excluded for module, _ in places)
        layouts = {_layout_of(module, attribute) for module, attribute in places}
        fits = isinstance(tensor, nn.Parameter) and tensor.dtype in FLOATING and tensor.numel()
        if len(layouts) == 1 and fits and not part.is_excluded and not part.is_quantised:
            part.layout = layouts.pop()
    return list(parts.values())


def _layout_of(module: nn.Module, attribute: str) -> Layout | None:
    """Of a tensor that is known to be multiplied or looked up. Other uses of it would be slow."""
    if getattr(module, attribute).ndim != 2:
        return stack_layout(module, attribute)
    if isinstance(module, nn.MultiheadAttention):
        return "nk" if attribute in _ATTENTION else None
    if attribute != "weight":
        return None
    if isinstance(module, nn.Embedding):
        return "nk" if module.max_norm is None else None  # max_norm rewrites the table
    return "nk" if isinstance(module, nn.Linear) else "kn" if is_conv1d(module) else None


def _tensors_of(module: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """Plain attributes count too: on the meta device, they have no values either."""
    for attribute, value in {**vars(module), **module._parameters, **module._buffers}.items():
        if isinstance(value, torch.Tensor):
            yield attribute, value
