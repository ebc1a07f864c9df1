"""The figures of one episode that a report needs, so that it never has to load conversations."""

from itertools import pairwise

from msgspec import Struct

from manyturn.core.calls import Call
from manyturn.core.episodes import Episode


class Summary(Struct, frozen=True, omit_defaults=True, gc=False):
    """A total is `None` if any call lacks its share of it."""

    score: float | None
    reason: str
    metrics: dict[str, float] = {}
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cost_usd: float | None = None
    latencies_s: tuple[float, ...] = ()
    """One for each reply."""
    truncated_replies: int = 0
    prompt_cut: bool = False


def summarise(episode: Episode) -> Summary:
    """Reduce an episode to its figures."""
    calls = list(episode.calls())
    usages = [call.usage for call in calls if call.usage is not None]
    costs = [usage.cost_usd for usage in usages if usage.cost_usd is not None]
    counted = len(usages) == len(calls)
    return Summary(
        score=float(episode.score.value) if episode.score else None,
        reason=episode.ending.reason,
        metrics=episode.score.metrics if episode.score else {},
        prompt_tokens=sum(usage.prompt_tokens for usage in usages) if counted else None,
        completion_tokens=sum(usage.completion_tokens for usage in usages) if counted else None,
        cost_usd=sum(costs) if len(costs) == len(calls) else None,
        latencies_s=tuple(
            sum(call.latency_s for call in turn.calls if call.purpose in ("policy", "helper"))
            for turn in episode.turns
        ),
        truncated_replies=sum(turn.truncated for turn in episode.turns),
        prompt_cut=any(
            _was_cut(*pair) for pair in pairwise(call for call in calls if call.purpose == "policy")
        ),
    )


def _was_cut(earlier: Call, later: Call) -> bool:
    """Whether the conversation grew but the server's count of its tokens did not."""
    return (
        earlier.usage is not None
        and later.usage is not None
        and 0 < later.usage.prompt_tokens <= earlier.usage.prompt_tokens
        and earlier.model == later.model
        and earlier.request.get("tools") == later.request.get("tools")
        and len(later.messages) > len(earlier.messages)
        and later.messages[: len(earlier.messages)] == earlier.messages
        # Templates drop the reasoning of a finished tool loop, which rightly shrinks the prompt.
        and not any(message.reasoning and message.tool_calls for message in earlier.messages)
    )
