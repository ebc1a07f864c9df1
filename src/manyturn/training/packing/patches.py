"""Changes to a model that last for one call, so that it is an ordinary model between calls."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer


@contextmanager
def attending(model: Any, implementation: str) -> Iterator[None]:
    original = model.config._attn_implementation
    try:
        model.set_attn_implementation(implementation)
        yield
    finally:
        model.set_attn_implementation(original)


@contextmanager
def wrapped(module: nn.Module, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Call `wrapper(forward, ...)` in place of `forward(...)`."""
    own = vars(module).get("forward")
    vars(module)["forward"] = partial(wrapper, module.forward)
    try:
        yield
    finally:
        del vars(module)["forward"]
        if own is not None:
            vars(module)["forward"] = own


def layers_of(model: nn.Module) -> list[nn.Module]:
    return [each for each in model.modules() if isinstance(each, GradientCheckpointingLayer)]


@contextmanager
def checkpointing(model: nn.Module) -> Iterator[None]:
    """The switch of transformers works only in training mode, which turns dropout on."""
    with ExitStack() as stack:
        for layer in layers_of(model):
            stack.enter_context(wrapped(layer, _checkpointed))
        yield


def _checkpointed(forward: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
    return checkpoint(partial(forward, **options), *inputs, use_reentrant=False)


def only_at(keep: Tensor, forward: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """Run a layer that treats tokens apart on some of [1, tokens, size]. The rest give zeros."""
    some = forward(inputs.index_select(1, keep))
    return some.new_zeros(*inputs.shape[:2], some.shape[2]).index_copy(1, keep, some)
