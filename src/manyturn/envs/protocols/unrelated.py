"""Small talk that has nothing to do with any task. It names no number, person, place or food."""

from collections.abc import Sequence
from random import Random

_FORMS = (
    "Write a short poem about {}.",
    "Tell me a surprising fact about {}.",
    "Explain {} to a child, briefly.",
    "Suggest a title for a book about {}.",
    "Make up a riddle about {}.",
    "Write a slogan for an exhibition on {}.",
    "What do people often get wrong about {}? Keep it brief.",
    "Write the opening line of a story about {}.",
)
_SUBJECTS = (
    "glaciers, lighthouses, thunderstorms, coral reefs, comets, windmills, volcanoes, fossils, "
    "rainbows, tides, magnets, echoes, caves, deserts, eclipses, fireflies, origami, telescopes, "
    "waterfalls, snowflakes, sundials, mirages, geysers, constellations, earthquakes"
)
_REQUESTS = [form.format(subject) for form in _FORMS for subject in _SUBJECTS.split(", ")]
_REFINEMENTS = (
    "Make it shorter.",
    "Now make it more formal.",
    "Try a more playful tone.",
    "Use simpler words.",
    "Make it sound more dramatic.",
    "Turn it into a question.",
    "Add a touch of humour.",
    "Make it more vivid.",
)


def unrelated_requests(rng: Random, count: int) -> list[str]:
    """Requests that each stand alone."""
    return _draw(rng, _REQUESTS, count)


def unrelated_refinements(rng: Random, count: int) -> list[str]:
    """Follow-ups that fit any of those requests."""
    return _draw(rng, _REFINEMENTS, count)


def _draw(rng: Random, pool: Sequence[str], count: int) -> list[str]:
    """Repeats nothing until the pool is used up."""
    drawn: list[str] = []
    while len(drawn) < count:
        drawn += rng.sample(pool, min(len(pool), count - len(drawn)))
    return drawn
