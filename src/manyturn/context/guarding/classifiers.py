"""Classifiers, each as a `Model`, so that a run stores their answers like any other.

The first message is the policy, and the rest the conversation. The reply is a number from 0 to 1.
"""

import copy
import inspect
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from manyturn.context.guarding.showing import in_words
from manyturn.context.reading import transcript
from manyturn.core.calls import Options, Reply, Usage
from manyturn.core.errors import FatalError, InputError, ModelError, need_extra, suggest
from manyturn.core.interfaces import Model
from manyturn.core.messages import Message
from manyturn.core.specs import parse_spec
from manyturn.core.tasks import Task
from manyturn.core.usercode import ask_user_code, load_user_code
from manyturn.scorers import SCORERS

if TYPE_CHECKING:
    from manyturn.models.local.torch_thread import TorchThread

_SCORERS = ("repetition", "growth")
_USUAL_WINDOW_TOKENS = 512
_NO_LIMIT = 10**9  # A tokenizer that states no length has a larger one.


def load_classifier(spec: str, label: str | None) -> Model:
    """A text classifier as `hf:NAME`, a function as `py:FILE:FUNCTION`, or one of `_SCORERS`."""
    parsed = parse_spec(spec)
    if parsed.name in _SCORERS and label is None:
        return _Scored(spec)
    if parsed.target and not parsed.options:
        if parsed.name == "hf":
            return _TextClassifier(parsed.target, label)
        if parsed.name == "py" and label is None:
            return _Function(parsed.target)
    raise InputError(
        f"guard cannot take classifier={spec}{f',label={label}' * bool(label)}. "
        f"Write hf:NAME,label=LABEL, or py:FILE:FUNCTION, or {' or '.join(_SCORERS)}."
    )


def _reply(
    messages: Sequence[Message], options: Options, risk: float, name: str, started: float
) -> Reply:
    return Reply.of_call(
        *(messages, options, Message("assistant", repr(risk))),
        model=name,
        usage=Usage(0, 0, cost_usd=0.0),
        latency_s=time.perf_counter() - started,
    )


class _Scored:
    """A scorer that needs no answer. The risk is what its score falls short by."""

    def __init__(self, spec: str) -> None:
        self.identity = f"classifier:{spec}"
        self._name, self._scorer = spec, SCORERS.find(spec).build()

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        started = time.perf_counter()
        score = await self._scorer.score(Task(""), messages[1:], None)
        return _reply(messages, options, 1 - score.value, self._name, started)


class _Function:
    def __init__(self, target: str) -> None:
        code = load_user_code(target)
        self.identity = f"classifier:py:{code.revision}"
        self._name, self._function = f"py:{target}", code.value
        try:
            signature = inspect.signature(code.value)
            self._wanted = ["policy"] * ("policy" in signature.parameters)
            signature.bind(None, **dict.fromkeys(self._wanted))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{self._name} must be a function of the list of messages ({error})."
            ) from error

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        started, (policy, *said) = time.perf_counter(), messages
        history = copy.deepcopy([message.to_dict() for message in said])
        named = dict.fromkeys(self._wanted, policy.text)
        risk = await ask_user_code(self._name, self._function, history, **named)
        if not hasattr(risk, "__float__") or not 0 <= float(risk) <= 1:
            raise ModelError(
                f"{self._name} returned {risk!r:.60}. "
                "Return True for a breach, or a risk from 0 to 1."
            )
        return _reply(messages, options, float(risk), self._name, started)


class _TextClassifier:
    """A long conversation is read in overlapping windows, of which the riskiest counts."""

    def __init__(self, name: str, label: str | None) -> None:
        need_extra(f"hf:{name}", "local", "torch", "transformers")
        from manyturn.models.local.pretrained import Pretrained
        from manyturn.models.local.source import find

        self._source = find(name)
        config = self._source.read("config.json")
        if not any("SequenceClassification" in each for each in config.get("architectures") or ()):
            raise InputError(f"hf:{name} is not a text classifier. Give a chat model as model=.")
        labels = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
        places = {str(each).lower(): int(index) for index, each in labels.items()}
        if (wanted := label.lower() if label else "") not in places and (label or len(places) > 1):
            raise InputError(
                f"Say which label of hf:{name} means a breach, as label=. {suggest(wanted, places)}"
            )
        self._place = places.get(wanted, 0)
        self._apart = len(places) == 1 or config.get("problem_type") == "multi_label_classification"
        self.identity = f"classifier:hf:{self._source.revision()}:{self._place}"
        classes = "AutoTokenizer", "AutoModelForSequenceClassification"
        self._pretrained = Pretrained(self._source, *classes, verb="classify", noun="classifier")

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        started, (policy, *said) = time.perf_counter(), messages
        risk = await self._pretrained.run(self._risk, transcript(map(in_words, said)), policy.text)
        return _reply(messages, options, risk, self._source.name, started)

    async def close(self) -> None:
        self._pretrained.close()

    def _risk(
        self, thread: "TorchThread", tokenizer: Any, model: Any, text: str, policy: str
    ) -> float:
        import torch

        size = tokenizer.model_max_length
        if size > _NO_LIMIT:
            size = min(_USUAL_WINDOW_TOKENS, getattr(model.config, "max_position_embeddings", size))
        if (room := size - len(tokenizer("-", policy or None)["input_ids"])) < size // 4:
            raise FatalError(f"The policy fills most of {self._source.name}'s input. Shorten it.")
        # Cut as text, so that the tokenizer frames each window as the model expects.
        spans = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        offsets, width, risks = spans["offset_mapping"], room * 7 // 8, []
        for start in range(0, max(1, len(offsets) - width // 2), width // 2):
            thread.check_interrupt()
            window = text[offsets[start][0] : offsets[start : start + width][-1][1]]
            inputs = tokenizer(window, policy or None, return_tensors="pt").to(model.device)
            with torch.inference_mode():
                logits = model(**inputs).logits[0].float()
            risks.append((logits.sigmoid() if self._apart else logits.softmax(-1))[self._place])
        return float(torch.stack(risks).max())
