"""The tokens that the policy sampled, and their export as rows for other trainers."""

import json
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct

from manyturn.core.calls import Tokens
from manyturn.core.episodes import Episode
from manyturn.core.errors import InputError
from manyturn.core.messages import Json

TOKENS_VERSION = 1


def sampled(episode: Episode) -> Iterator[tuple[int, int, Tokens]]:
    """The index of the turn and of the call, and the tokens, of each call that may be trained."""
    for turn_index, turn in enumerate(episode.turns):
        for call_index, call in enumerate(turn.calls):
            own = episode.arm is not None and call.model == episode.arm.model
            if own and call.trainable and call.tokens and call.tokens.ids:
                yield turn_index, call_index, call.tokens


def token_lines(episodes: Iterable[Episode]) -> Iterator[str]:
    """One line an episode. If none has token ids, it raises before it gives a line."""
    waiting, has_ids = [], False
    for episode in episodes:
        record = token_record(episode)
        waiting.append(json.dumps(record, separators=(",", ":")) + "\n")
        if has_ids := has_ids or bool(record["rows"]):
            yield from waiting
            waiting.clear()
    if not has_ids:
        raise InputError(
            "This run holds no token ids, which only training records. Export the rollouts.db in "
            "the folder that `manyturn train` wrote, or use --format episodes."
        )


def token_record(episode: Episode) -> dict[str, Json]:
    task, arm = episode.task, episode.arm
    assert task is not None and arm is not None
    rows: list[_Row] = []
    for turn, _, tokens in sampled(episode):
        if not tokens.prompt_ids or len(tokens.logprobs) != len(tokens.ids):
            raise InputError(
                f"A call for task {task.id!r} lacks its prompt's ids or its log-probabilities. "
                "Sample from a back end that gives both, or use --format episodes."
            )
        if not (rows and rows[-1].leads_to(tokens)):
            rows.append(_Row())
        rows[-1].add(turn + 1, tokens)
    return {
        "version": TOKENS_VERSION,
        "task_id": task.id,
        "model": arm.model,
        "protocol": arm.protocol,
        "repeat": episode.repeat,
        "branch": episode.branch,
        "score": episode.score.value if episode.score else None,
        "rows": msgspec.to_builtins(rows),
    }


class _Row(Struct):
    """Calls of which each one's prompt extends the prompt and reply of the one before."""

    input_ids: list[int] = []
    loss_mask: list[int] = []
    logprobs: list[float] = []
    advantages: list[float] = []
    calls: list[dict[str, Json]] = []

    def leads_to(self, tokens: Tokens) -> bool:
        return list(tokens.prompt_ids[: len(self.input_ids)]) == self.input_ids

    def add(self, turn: int, tokens: Tokens) -> None:
        given, start = tokens.prompt_ids[len(self.input_ids) :], len(tokens.prompt_ids)
        nothing, size = (0.0,) * len(given), len(tokens.ids)
        self.input_ids += given + tokens.ids
        self.loss_mask += [0] * len(given) + [1] * size
        self.logprobs += nothing + tokens.logprobs
        self.advantages += nothing + (tokens.advantages or (0.0,) * size)
        trained = bool(tokens.advantages)
        self.calls.append({"turn": turn, "start": start, "end": start + size, "trained": trained})
