"""Small images and recordings for tests."""

import io
import random
import wave

from PIL import Image

from manyturn.core.media import audio_part, image_part


def picture(seed=0, size=(24, 16), format="PNG", **options):
    noise = random.Random(seed).randbytes(size[0] * size[1] * 3)
    Image.frombytes("RGB", size, noise).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def recording(seed=0):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes(random.Random(seed).randbytes(800))
    return file.getvalue()


def image(seed=0, **options):
    return image_part(picture(seed, **options))


def audio(seed=0):
    return audio_part(recording(seed))


def words(text):
    return {"type": "text", "text": text}
