"""What the first bytes of an image or audio file say. A file's name is never trusted."""

import re
import struct

_IMAGES = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)",
    re.DOTALL,
)
_AUDIO = re.compile(
    rb"(?P<wav>RIFF....WAVE)|(?P<flac>fLaC)|(?P<ogg>OggS)|(?P<mp3>ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb])",
    re.DOTALL,
)
_JPEG_MARKER = re.compile(rb"\xff([^\x00\x01\xd0-\xd8\xff])")
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MAX_JPEG_SEGMENTS = 10_000


def image_format(data: bytes) -> str | None:
    """`png`, `jpeg`, `gif` or `webp`."""
    return found.lastgroup if (found := _IMAGES.match(data)) else None


def audio_format(data: bytes) -> str | None:
    """`wav`, `mp3`, `flac` or `ogg`."""
    return found.lastgroup if (found := _AUDIO.match(data)) else None


def image_size(data: bytes) -> tuple[int, int]:
    """Width and height in pixels; zeros if the header is damaged."""
    try:
        match image_format(data):
            case "png" if data[12:16] == b"IHDR":
                return struct.unpack_from(">II", data, 16)
            case "gif":
                return struct.unpack_from("<HH", data, 6)
            case "jpeg":
                return _jpeg_size(data)
            case "webp":
                return _webp_size(data)
    except struct.error:
        pass
    return 0, 0


def _jpeg_size(data: bytes) -> tuple[int, int]:
    at = 2
    for _ in range(_MAX_JPEG_SEGMENTS):
        if not (marker := _JPEG_MARKER.search(data, at)):
            break
        if marker[1][0] in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", data, marker.end() + 3)
            return width, height
        at = marker.end() + struct.unpack_from(">H", data, marker.end())[0]
    return 0, 0


def _webp_size(data: bytes) -> tuple[int, int]:
    match data[12:16]:
        case b"VP8 ":
            width, height = struct.unpack_from("<HH", data, 26)
            return width & 0x3FFF, height & 0x3FFF
        case b"VP8L":
            (bits,) = struct.unpack_from("<I", data, 21)
            return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
        case b"VP8X":
            width, height = struct.unpack_from("3s3s", data, 24)
            return int.from_bytes(width, "little") + 1, int.from_bytes(height, "little") + 1
    return 0, 0
