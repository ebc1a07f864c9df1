"""Decoding and encoding images, which needs the extra `images`."""

import io
from typing import TYPE_CHECKING

from manyturn.core.errors import InputError, describe, missing_extra
from manyturn.core.media import MAX_PIXELS, Part, check_image, image_part

if TYPE_CHECKING:
    from PIL.Image import Image


def need_pillow(feature: str) -> None:
    """Refuse a feature that cannot work without it."""
    try:
        import PIL.Image  # noqa: F401
    except ImportError as error:
        raise missing_extra(feature, "images", ImportError(name="pillow")) from error


def opened(data: bytes) -> "Image":
    """An image as a person would see it: upright, in RGB, and on white where it is clear."""
    need_pillow("Reading an image")
    from PIL import Image, ImageOps

    formats = [check_image(data).upper()]
    try:
        with Image.open(io.BytesIO(data), formats=formats) as file:
            if file.width * file.height > MAX_PIXELS:  # A frame may outgrow the file's header.
                raise ValueError(f"it has over {MAX_PIXELS:,} pixels")
            upright = ImageOps.exif_transpose(file)
            if upright.mode.startswith("I;16"):
                upright = upright.point(lambda value: value / 257)
            layer = upright.convert("RGBA")
    except Exception as error:  # Decoders raise many kinds.
        raise InputError(f"The image is damaged ({describe(error)}). Save it again.") from error
    return Image.alpha_composite(Image.new("RGBA", layer.size, "white"), layer).convert("RGB")


def part_of(image: "Image") -> Part:
    """The part that holds an image of pillow's, as PNG."""
    plain = image if image.mode in ("1", "L", "LA", "P", "RGB", "RGBA") else image.convert("RGB")
    plain.save(file := io.BytesIO(), "PNG")
    return image_part(file.getvalue())


def is_image(value: object) -> bool:
    """Whether this is an image of pillow's, which is not imported to find out."""
    return any(kind.__module__ == "PIL.Image" for kind in type(value).__mro__)
