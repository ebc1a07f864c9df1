"""Images and recordings, as OpenAI-style `image_url` and `input_audio` parts that hold their data.

Nothing here fetches an address or decodes a pixel, so it needs no extra.
"""

import base64
import binascii
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TypeAlias

from manyturn.core.errors import InputError
from manyturn.core.media_formats import audio_format, image_format, image_size
from manyturn.core.messages import Json, Message

Part: TypeAlias = dict[str, Json]
Kind: TypeAlias = Literal["image", "audio"]

MAX_BYTES = 20 * 2**20
"""Of one image or recording."""
MAX_PIXELS = 64_000_000

_KINDS: dict[str, Kind] = {"image_url": "image", "image": "image", "input_audio": "audio"}


def image_part(data: bytes) -> Part:
    """The part for the bytes of an image file."""
    url = f"data:image/{check_image(data)};base64,{base64.b64encode(data).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def audio_part(data: bytes) -> Part:
    """The part for the bytes of an audio file."""
    audio = {"format": check_audio(data), "data": base64.b64encode(data).decode()}
    return {"type": "input_audio", "input_audio": audio}


def kind_of(part: Mapping[str, Json]) -> Kind | None:
    """What a part holds; `None` for text and for parts that we do not know."""
    return _KINDS.get(str(part.get("type")))


def media_of(message: Message, kind: Kind | None = None) -> tuple[Part, ...]:
    """The images and recordings of a message, or those of one kind."""
    if not isinstance(message.content, tuple):
        return ()
    wanted = (kind,) if kind else ("image", "audio")
    return tuple(part for part in message.content if kind_of(part) in wanted)


def attached(message: Message) -> tuple[Part, ...]:
    """The parts that are not text: images, recordings, and kinds that we do not know."""
    if not isinstance(message.content, tuple):
        return ()
    return tuple([part for part in message.content if part["type"] != "text"])


def parts_of(message: Message) -> tuple[Part, ...]:
    """A message's content as parts, even if it is plain text."""
    if isinstance(message.content, tuple):
        return message.content
    return ({"type": "text", "text": message.content},) if message.content else ()


def kinds_in(messages: Iterable[Message]) -> set[Kind]:
    """Which of images and audio the messages hold."""
    return {kind for each in messages for part in media_of(each) if (kind := kind_of(part))}


def content_of(text: str, media: Sequence[Part]) -> str | tuple[Part, ...]:
    """A message's content: the media and then the words, or plain text if there are no media."""
    if not media:
        return text
    return (*media, {"type": "text", "text": text}) if text else tuple(media)


def data_of(part: Mapping[str, Json]) -> bytes:
    """The file that a part holds, checked against the limits. An address is refused."""
    kind, encoded = kind_of(part), _base64_of(part)
    if kind is None or encoded is None:
        raise InputError(
            f"This {kind or 'part'} does not hold its data, and manyturn fetches no address. "
            "Send the file itself, in base64."
        )
    check_size(len(encoded) * 3 // 4 - 2, kind)
    try:
        data = base64.b64decode("".join(encoded.split()), validate=True)
    except (binascii.Error, ValueError) as error:
        raise InputError(f"The {kind}'s data is not base64. Encode the file again.") from error
    (check_image if kind == "image" else check_audio)(data)
    return data


def holds_data(part: Mapping[str, Json]) -> bool:
    """Whether a part carries its file, and does not only point to one."""
    return _base64_of(part) is not None


def in_openai_form(part: Part) -> Part:
    """A part as it is, unless it is an image in Anthropic's form."""
    match part:
        case {"type": "image", "source": {"url": url}}:
            return {"type": "image_url", "image_url": {"url": url}}
        case {"type": "image", "source": {"media_type": kind, "data": data}}:
            return {"type": "image_url", "image_url": {"url": f"data:{kind};base64,{data}"}}
    return part


def _base64_of(part: Mapping[str, Json]) -> str | None:
    match part:
        case {"image_url": {"url": str(url)} | str(url)}:
            at = url.find(";base64,", 0, 200)
            return url[at + 8 :] if url[:5].lower() == "data:" and at > 0 else None
        case {"input_audio": {"data": str(data)}} | {"source": {"data": str(data)}}:
            return data
    return None


def check_image(data: bytes) -> str:
    """The format of an image, which is refused by its header if it is too large."""
    check_size(len(data), "image")
    name = image_format(data)
    if name is None:
        raise InputError("The image is not PNG, JPEG, GIF or WebP. Save it as one of them.")
    width, height = image_size(data)
    if not width * height:
        raise InputError("The image is damaged: its header gives no size. Save it again.")
    if width * height > MAX_PIXELS:
        raise InputError(
            f"The image has {width:,} × {height:,} pixels, and the limit is {MAX_PIXELS:,} in all. "
            "Scale it down."
        )
    return name


def check_audio(data: bytes) -> str:
    """The format of a recording."""
    check_size(len(data), "audio")
    name = audio_format(data)
    if name is None:
        raise InputError("The recording is not WAV, MP3, FLAC or Ogg. Save it as one of them.")
    return name


def check_size(size_bytes: int, kind: Kind) -> None:
    """Refuse a file by its length, before it is read."""
    if size_bytes > MAX_BYTES:
        remedy = "Scale it down or compress it." if kind == "image" else "Shorten or compress it."
        raise InputError(
            f"The {kind} takes {size_bytes / 2**20:.1f} MiB, and the limit is "
            f"{MAX_BYTES // 2**20} MiB. {remedy}"
        )
