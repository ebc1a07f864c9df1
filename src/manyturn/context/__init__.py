"""Context strategies. Each wraps a `Model` and is a `Model`."""

from manyturn.core.interfaces import Model
from manyturn.core.registry import Part, Registry
from manyturn.core.specs import split_outside_brackets


def none(inner: Model) -> Model:
    """Send the conversation as it is."""
    return inner


CONTEXTS: Registry[Model] = Registry("contexts", {"none": none}, given=("inner",))


def find_chain(spec: str) -> list[Part[Model]]:
    """The strategies of `first+second`, in the order in which they see a request."""
    return [CONTEXTS.find(link) for link in split_outside_brackets(spec, "+")]


def with_context(model: Model, spec: str) -> Model:
    """Put the strategies that `spec` names in front of a model."""
    for strategy in reversed(find_chain(spec)):
        model = strategy.build(inner=model)
    return model
