"""The figures of one episode that a report needs, so that it never has to load conversations."""

from itertools import pairwise
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from manyturn.context.drifting import drift_of
from manyturn.core.calls import Call
from manyturn.core.episodes import Episode
from manyturn.envs.users.audit import SPOILED
from manyturn.runs import turn_values
from manyturn.runs.speech_figures import speech_figures

Number = TypeVar("Number", int, float)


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
    unscored: bool = False
    """Whether it lacks a score without having failed."""
    cached_tokens: int | None = None
    """The share of the prompt tokens that a prefix cache held."""
    chars: tuple[int, ...] = ()
    """The length of each reply to the user. `grades` and `drift` are of the same replies."""
    grades: tuple[float | None, ...] = ()
    drift: tuple[float | None, ...] = ()
    first_attempt: int | None = None
    """Of a request in pieces: the first turn that held an answer, or 0."""
    pieces: int | None = None
    """The task's shards or written turns."""
    answer_at: int | None = None
    """The shard that states the answer."""

    @property
    def spoiled(self) -> bool:
        """Whether its simulated user failed. The calls are recorded, so a resume ends alike."""
        return self.score is None and self.reason.startswith(SPOILED)


def summarise(episode: Episode) -> Summary:
    """Reduce an episode to its figures."""
    calls = list(episode.calls())
    usages = [call.usage for call in calls if call.usage is not None]
    costs = [usage.cost_usd for usage in usages if usage.cost_usd is not None]
    counted = len(usages) == len(calls)
    task, said = episode.task, turn_values.replies(episode)
    grades, first_attempt = turn_values.graded(episode, said)
    drift = tuple(drift_of(turn.calls) for turn, _ in said)
    return Summary(
        score=float(episode.score.value) if episode.score else None,
        reason=episode.ending.reason,
        metrics=(episode.score.metrics | _assistants_share(calls) if episode.score else {})
        | speech_figures(episode),
        prompt_tokens=sum(usage.prompt_tokens for usage in usages) if counted else None,
        completion_tokens=sum(usage.completion_tokens for usage in usages) if counted else None,
        cached_tokens=sum(usage.cached_tokens for usage in usages) if counted else None,
        cost_usd=sum(costs) if len(costs) == len(calls) else None,
        latencies_s=tuple(
            sum(call.latency_s for call in turn.calls if call.purpose in ("policy", "helper"))
            for turn in episode.turns
        ),
        truncated_replies=sum(turn.truncated for turn in episode.turns),
        prompt_cut=any(
            _was_cut(*pair) for pair in pairwise(call for call in calls if call.purpose == "policy")
        ),
        unscored=episode.status == "unscored",
        chars=tuple(len(message.text) for _, message in said),
        grades=grades,
        drift=drift if drift.count(None) < len(drift) else (),
        first_attempt=first_attempt,
        pieces=(len(task.turns or task.shards) or None) if task else None,
        answer_at=turn_values.answer_at(task) if task else None,
    )


def _assistants_share(calls: list[Call]) -> dict[str, float]:
    """The totals count a simulated user's and a judge's calls too, so give the rest apart."""
    own = [call.usage for call in calls if call.purpose in ("policy", "helper")]
    usages = [usage for usage in own if usage is not None]
    if len(own) == len(calls) or len(usages) < len(own):
        return {}
    return {
        "assistant_prompt_tokens": sum(usage.prompt_tokens for usage in usages),
        "assistant_completion_tokens": sum(usage.completion_tokens for usage in usages),
    }


def joined(earlier: Summary, later: Summary) -> Summary:
    """The figures of an episode, from those of its earlier and of its later turns."""
    unmeasured = (None,) * (len(earlier.chars) - len(earlier.drift))
    return replace(
        later,
        prompt_tokens=_sum(earlier.prompt_tokens, later.prompt_tokens),
        completion_tokens=_sum(earlier.completion_tokens, later.completion_tokens),
        cached_tokens=_sum(earlier.cached_tokens, later.cached_tokens),
        cost_usd=_sum(earlier.cost_usd, later.cost_usd),
        latencies_s=earlier.latencies_s + later.latencies_s,
        truncated_replies=earlier.truncated_replies + later.truncated_replies,
        chars=earlier.chars + later.chars,
        drift=earlier.drift + unmeasured + later.drift if later.drift else earlier.drift,
    )


def _sum(one: Number | None, other: Number | None) -> Number | None:
    return None if one is None or other is None else one + other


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
