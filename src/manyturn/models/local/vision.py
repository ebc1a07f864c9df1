"""Images in the prompts of a vision-language model. Each goes through its encoder once."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

import torch
from msgspec.structs import replace

from manyturn.core.calls import Options
from manyturn.core.errors import InputError
from manyturn.core.hashing import digest
from manyturn.core.media import Part, data_of, kind_of, media_of, parts_of
from manyturn.core.messages import Json, Message
from manyturn.core.pixels import opened
from manyturn.models.local.chat import Chat
from manyturn.models.local.patches import Patch

MAX_KEPT_BYTES = 2**29


class Encoder:
    """Turns an image into its ids, and keeps those of the images that were used last."""

    def __init__(self, model: Any, processor: Any) -> None:
        self._model, self._processor = model, processor
        self.token: int = model.config.image_token_id
        self._kept: OrderedDict[str, tuple[list[int], int]] = OrderedDict()
        self._kept_bytes = 0

    def ids(self, part: Part) -> list[int]:
        key = digest(part.get("image_url"), part.get("source"))
        if key not in self._kept:
            self._kept[key] = self._encode(part, key)
            self._kept_bytes += self._kept[key][1]
        self._kept.move_to_end(key)
        while self._kept_bytes > MAX_KEPT_BYTES and len(self._kept) > 1:
            self._kept_bytes -= self._kept.popitem(last=False)[1][1]
        return self._kept[key][0]

    @torch.inference_mode()
    def _encode(self, part: Part, key: str) -> tuple[list[int], int]:
        placeholder = self._processor.tokenizer.convert_ids_to_tokens(self.token)
        inputs = self._processor(
            text=placeholder,
            images=[opened(data_of(part))],
            add_special_tokens=False,
            return_tensors="pt",
        ).to(self._model.device, self._model.dtype)
        pixels = {
            name: inputs[name] for name in inputs if name.startswith(("pixel_", "image_sizes"))
        }
        found = self._model.get_image_features(**pixels, return_dict=True).pooler_output
        rows = torch.cat([each.flatten(0, -2) for each in found])
        ids: list[int] = inputs["input_ids"][0].tolist()
        places = [at for at, token in enumerate(ids) if token == self.token]
        for at, row in zip(places, rows, strict=True):
            ids[at] = Patch.of(key, at, self.token, row)
        return ids, rows.nbytes


class VisionChat(Chat):
    """A template that takes each message as a list of texts and images."""

    def __init__(self, tokenizer: Any, end_ids: Iterable[int | None], encoder: Encoder) -> None:
        super().__init__(tokenizer, end_ids)
        self._encoder = encoder

    def prompt(self, messages: Sequence[Message], options: Options) -> tuple[list[int], bool]:
        written, thinking = super().prompt(messages, options)
        images = [part for message in messages for part in media_of(message, "image")]
        if (places := written.count(self._encoder.token)) != len(images):
            raise InputError(
                f"The model's chat template has a place for {places} of {len(images)} images. "
                "Put each image in a user's message, or use another model."
            )
        encoded = map(self._encoder.ids, images)
        runs = (next(encoded) if each == self._encoder.token else [each] for each in written)
        return [each for run in runs for each in run], thinking

    def _entry(self, message: Message, has_tools: bool) -> Json:
        if not media_of(message, "image"):
            return super()._entry(message, has_tools)
        others = tuple(part for part in parts_of(message) if kind_of(part) != "image")
        content: list[Json] = []
        for kind, parts in groupby(parts_of(message), kind_of):
            if kind == "image":
                content += [{"type": "image"} for _ in parts]
            else:
                text = self._as_text(Message("", tuple(parts)).text)
                content.append({"type": "text", "text": text})
        return super()._entry(replace(message, content=others), has_tools) | {"content": content}

    def _render(self, conversation: Json, tools: Json = None, *, opening: bool) -> str:
        listed = [
            each | {"content": [{"type": "text", "text": each["content"]}]}
            if isinstance(each.get("content"), str)
            else each
            for each in conversation
        ]
        return super()._render(listed, tools, opening=opening)
