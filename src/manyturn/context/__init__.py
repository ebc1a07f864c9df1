"""Context strategies. Each wraps a `Model` and is a `Model`."""

from collections.abc import Callable, Sequence

from manyturn.context.checking import selective, verify
from manyturn.context.consolidating import ergo, rewrite
from manyturn.context.drifting import drift
from manyturn.context.focusing import focus
from manyturn.context.guarding.guard import guard
from manyturn.context.images import reattach, recent_images
from manyturn.context.instructions import pin, remind
from manyturn.context.library import lessons
from manyturn.context.notes import state, summary
from manyturn.context.resources import Resources
from manyturn.context.restating import merge, recap, user_only
from manyturn.context.retrieval import retrieve
from manyturn.context.routing import route
from manyturn.context.text_tools import text_tools
from manyturn.context.transcribing import transcribe
from manyturn.context.tree import memory_tree
from manyturn.context.trimming import hide_observations, window
from manyturn.core.calls import Options, Reply
from manyturn.core.errors import InputError, ManyturnError
from manyturn.core.hashing import digest
from manyturn.core.interfaces import Model
from manyturn.core.messages import Message
from manyturn.core.registry import Registry
from manyturn.core.specs import split_outside_brackets
from manyturn.core.usercode import describe_user_error
from manyturn.models import close_model, version_of

DEFAULT = "focus"


def none(inner: Model) -> Model:
    """Send the conversation as it is."""
    return inner


_BUILT_IN: tuple[Callable[..., Model], ...] = (
    *(none, focus, merge, user_only, recap, window, hide_observations, remind, pin),
    *(rewrite, summary, state, ergo, selective, verify, retrieve, memory_tree, lessons, route),
    *(reattach, recent_images),
    *(transcribe, text_tools, guard, drift),
)

CONTEXTS: Registry[Model] = Registry(
    "contexts",
    {strategy.__name__.replace("_", "-"): strategy for strategy in _BUILT_IN},
    given=("inner", "resources"),
)


def build_chain(model: Model, spec: str, resources: Resources) -> Model:
    """Wrap a model in `first+second`, of which the first sees a request first."""
    links = [(link, CONTEXTS.find(link)) for link in split_outside_brackets(spec, "+")]
    for position, (link, part) in reversed(list(enumerate(links))):
        # These two keep every message, so what follows only them is as good as first.
        later = any(earlier.factory not in (guard, transcribe) for _, earlier in links[:position])
        if later and part.factory is guard:
            raise InputError(
                "guard must see the whole conversation and every reply, which the strategy "
                f"before it may change. Put it first in {spec}."
            )
        budgeted = part.factory is route and part.options.get("budget_tokens") is not None
        if later and (part.factory is ergo or budgeted):
            raise InputError(
                f"{link} follows a conversation by its history, which the strategy before it "
                f"may rewrite. Put it first in {spec}."
            )
        try:
            model = part.build(inner=model, resources=resources)
        except ManyturnError:
            raise
        except Exception as error:
            raise InputError(f"The strategy {link} failed: {describe_user_error(error)}") from error
        if not hasattr(model, "reply"):
            raise InputError(f"{link} must take `inner` and make a Model, with `async def reply`.")
        resources.versions.append(digest(part.spec, part.revision))
    return model


def with_context(model: Model, spec: str) -> Model:
    """Put the strategies that `spec` names in front of a model."""
    resources = Resources()
    chain = build_chain(model, spec, resources)
    return model if chain is model else _WithContext(model, chain, spec, resources)


class _WithContext:
    def __init__(self, model: Model, chain: Model, spec: str, resources: Resources) -> None:
        self.name = f"{getattr(model, 'name', type(model).__name__)} with {spec}"
        self.identity = digest(version_of(model), resources.versions)
        self.keeps_session = getattr(model, "keeps_session", False)
        self.replayable = getattr(model, "replayable", False)
        self._model, self._chain, self._resources = model, chain, resources

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        return await self._chain.reply(messages, options)

    async def close(self) -> None:
        await self._resources.close()
        await close_model(self._model)
