"""The probabilities of a verdict from an OpenAI-style server, which lists each token's rivals."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from manyturn.core.calls import Options, Reply
from manyturn.core.interfaces import Model
from manyturn.core.messages import Json, Message
from manyturn.models.http.failures import UpstreamError
from manyturn.models.http.model import HttpModel
from manyturn.models.http.openai_wire import OpenAIWire
from manyturn.models.http.wire import MALFORMED, Parsed
from manyturn.scorers.judging.reading import RIVALS_FIELD

_RIVALS = 5  # The most that every provider allows.
_LAST_TOKENS = 6
_PADDING = " \t\n*\"'[]:."


def with_rivals(model: Model) -> Model:
    """Takes over a model that nothing else uses."""
    if isinstance(model, HttpModel) and isinstance(model.wire, OpenAIWire):
        return _Server(model, model.wire.extensions)
    return model


class _Server:
    answers_in_bursts = True

    def __init__(self, model: HttpModel, extensions: bool) -> None:
        self.identity, self.close = model.identity, model.close
        self._model, self._plain = model, model.wire
        model.wire = _RivalsWire(extensions)

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        asks_for_rivals = self._model.wire is not self._plain
        try:
            return await self._model.reply(messages, options)
        except UpstreamError as error:
            # Some refuse with a 403, which would stop the run as a wrong key does.
            if not asks_for_rivals or "logprob" not in error.reason.lower():
                raise
        self._model.wire = self._plain
        return await self._model.reply(messages, options)


@dataclass(frozen=True, slots=True)
class _RivalsWire(OpenAIWire):
    def request(self, messages: Sequence[Message], options: Options) -> dict[str, Json]:
        body = OpenAIWire.request(self, messages, options)
        return body | {"logprobs": True, "top_logprobs": _RIVALS}

    def parse(self, body: dict[str, Json]) -> Parsed:
        parsed = OpenAIWire.parse(self, body)._replace(tokens=None)
        try:
            rivals = list(map(_rivals, body["choices"][0]["logprobs"]["content"][-_LAST_TOKENS:]))
        except MALFORMED:
            return parsed
        extra = parsed.message.extra | {RIVALS_FIELD: rivals}
        return parsed._replace(message=replace(parsed.message, extra=extra))


def _rivals(entry: dict[str, Json]) -> list[Json]:
    listed = {each["token"]: each["logprob"] for each in [*entry["top_logprobs"], entry]}
    chances: dict[str, float] = defaultdict(float)
    for token, logprob in listed.items():
        chances[token.strip(_PADDING).lower()] += (
            0 if logprob is None else math.exp(min(0, logprob))
        )
    return [entry["token"].strip(_PADDING).lower(), dict(chances)]
