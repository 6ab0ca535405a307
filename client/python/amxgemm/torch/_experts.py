"""Runs transformers' layers of experts on stacks, as one of its experts implementations."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from .._library import Layout
from ._activations import (
    activation_of,
    class_of,
    is_defined_in,
    is_torch_unpatched,
    is_unpatched,
    learn_classes,
)
from ._ops import ops
from ._products import Gating
from ._stored import stored_of
from ._weight import SharedWeight

_IMPLEMENTATION = "amxgemm"
_GPT_OSS = "transformers.models.gpt_oss.modeling_gpt_oss"
_USUAL = "transformers.integrations.moe"


def stack_layout(module: nn.Module, attribute: str) -> Layout | None:
    """None unless that is a stack of a class that has @use_experts_implementation."""
    flags = vars(module)
    if not {"config", "has_gate", "has_bias", "is_transposed"} <= flags.keys():
        return None
    if attribute not in ("gate_up_proj", "up_proj", "down_proj"):
        return None
    if not hasattr(type(module).forward, "__wrapped__") or getattr(module, attribute).ndim != 3:
        return None
    return "kn" if flags["is_transposed"] else "nk"


class Plan:
    """Kept on the module, so that a process which unpickles it gets the implementation too."""

    def __init__(self, is_one_op: bool, gate: Any) -> None:
        """`gate` is the class's `_apply_gate` if the daemon can do what that does, or else None."""
        from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

        ALL_EXPERTS_FUNCTIONS.register(_IMPLEMENTATION, _forward)
        learn_classes()
        self.is_one_op, self.gate = is_one_op, gate

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, (self.is_one_op, self.gate)


def route(module: Any) -> None:
    """For a layer whose stacks have been shared."""
    first, down = _stacks(module)
    if not (isinstance(first, SharedWeight) and isinstance(down, SharedWeight)):
        return
    blocks = stored_of(first.handle).blocks + stored_of(down.handle).blocks
    are_stacks = all(block[0].experts for block in blocks)
    fits = len(blocks) == 2 or (len(blocks) == 3 and not module.has_bias)
    gate, home = type(module)._apply_gate, _GPT_OSS if _is_gpt_oss(module) else _USUAL
    module._amxgemm = Plan(are_stacks and fits, gate if is_defined_in(gate, home) else None)
    # Other layers and models may have the same configuration.
    module.config = copy.copy(module.config)
    module.config._experts_implementation_internal = _IMPLEMENTATION


def _stacks(module: Any) -> tuple[Tensor, Tensor]:
    return module.gate_up_proj if module.has_gate else module.up_proj, module.down_proj


def _is_gpt_oss(module: Any) -> bool:
    return class_of(module) == f"{_GPT_OSS}.GptOssExperts"


def _gating(module: Any) -> Gating | None:
    """None if the daemon cannot do what comes between the products."""
    if getattr(module, "has_post_expert_norm", False) or "_apply_gate" in vars(module):
        return None
    if module.has_gate and type(module)._apply_gate is not module._amxgemm.gate:
        return None
    if not torch.compiler.is_compiling() and torch._C._is_torch_function_mode_enabled():
        return None
    if _is_gpt_oss(module):
        return Gating("silu", True, module.limit, module.alpha, 1.0)
    activation = activation_of(module.act_fn)
    if activation and is_unpatched(module.act_fn) and is_torch_unpatched():
        return Gating(activation)
    return None


def _forward(module: Any, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
    x, routing = hidden_states, [*args, *kwargs.values()]
    first, down = _stacks(module)
    if (
        not (isinstance(first, SharedWeight) and isinstance(down, SharedWeight))
        or len(routing) != 2
        or getattr(module, "_is_expert_parallel", False)
        or forward_ad._current_level >= 0
        or (
            torch.is_grad_enabled()
            and any(t.requires_grad for t in (x, *routing, *module.parameters()))
        )
    ):
        return type(module).forward.__wrapped__(module, x, *args, **kwargs)

    experts, factors = reversed(routing) if routing[0].is_floating_point() else routing
    bias = down_bias = None
    if module.has_bias:
        bias = module.gate_up_proj_bias if module.has_gate else module.up_proj_bias
        down_bias = module.down_proj_bias
    if module._amxgemm.is_one_op and (gating := _gating(module)):
        return ops.experts(x, first, down, experts, factors, bias, down_bias, *gating)

    chosen = experts.reshape(-1)
    hidden = ops.routed(x, first, experts, first.form.channels).flatten(0, 1)
    hidden = hidden if bias is None else hidden + bias[chosen]
    hidden = module._apply_gate(hidden) if module.has_gate else module.act_fn(hidden)
    out = ops.routed(hidden, down, chosen[:, None], down.form.channels).flatten(0, 1)
    out = out if down_bias is None else out + down_bias[chosen]
    if getattr(module, "has_post_expert_norm", False):
        out = module._apply_post_expert_norm(out, chosen)
    return (out.unflatten(0, experts.shape) * factors[..., None]).sum(1).to(x.dtype)
