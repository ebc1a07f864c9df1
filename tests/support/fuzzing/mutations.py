"""Damage to valid input: to its values, where a reader must check shapes, and to its bytes."""

import copy
import json

ODD_VALUES = [
    *(None, True, False, 0, -1, 1, 2**63, 10**30, -(10**30), 10**400, 0.5, 1e308),
    *(float("nan"), float("inf"), "", " ", "0", "-1", "nan", "1e999", "²", "٣", "9" * 5000),
    *("\ud83d", "\x00", "{", "[]", "{}", "[[1]]", '{"a":NaN}', '"\\ud83d"', "[" * 3000, "null"),
    *("user", "assistant", "tool", "system", "text", "tool_use", "image_url", "0000-00-00T25:00"),
    *([], {}, [None], [[]], [{}], [0], ["a"], {"": None}, {"a": {"b": []}}, {"type": None}),
]
ODD_TEXTS = [
    *"\"'\\{}[]()<>,;:=+-*&!|#%@`~?/. \t\r\n\x00\x1b\x85\u2028\ufeff²٣İſK\ud83d",
    *("\r\n", "\n\n", "- ", ": ", "---\n", "&a ", "*a ", "<<: ", "!!set ", "!!binary ", "? "),
    *("NaN", "-0", "1e999", "9" * 5000, "\\ud83d", "\\u0000", "null", "true", "```", "<think>"),
]
PUMPED_CHARS = 60_000


def _places(value):
    keys = list(value) if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key])


def changed_value(rng, value):
    """With one to three of its parts replaced, removed, renamed, wrapped or repeated."""
    root = [copy.deepcopy(value)]
    for _ in range(rng.randint(1, 3)):
        places = list(_places(root))
        (holder, key), (other, other_key) = rng.choice(places), rng.choice(places)
        old, way = holder[key], rng.randrange(10)
        if way == 0 and holder is not root:
            del holder[key]
        elif way == 1:
            holder[key] = copy.deepcopy(other[other_key])
        elif way == 2:
            holder[key] = rng.choice([[old], [old, copy.deepcopy(old)], json.dumps(old)])
        elif way == 3 and isinstance(holder, dict):
            holder[rng.choice([str(other_key), changed_text(rng, key)])] = holder.pop(key)
        elif way == 4 and isinstance(old, str):
            holder[key] = changed_text(rng, old)
        else:
            holder[key] = copy.deepcopy(rng.choice(ODD_VALUES))
    return root[0]


def changed_text(rng, text, words=()):
    """With pieces cut, moved or put in. Now and then one is repeated, to find quadratic time."""
    for _ in range(rng.randint(1, 3)):
        start = rng.randint(0, len(text))
        stop, way = min(len(text), start + rng.choice([0, 1, 1, 3, 12])), rng.randrange(40)
        new = rng.choice(words if words and way % 2 else ODD_TEXTS)
        if way < 3:
            new, stop = "", rng.choice([stop, len(text)])
        elif way < 8:
            new = text[(at := rng.randint(0, len(text))) : at + rng.randint(1, 30)]
        elif way >= 38 and len(text) < PUMPED_CHARS:
            piece = text[start:stop] or new
            new = piece * (PUMPED_CHARS // len(piece))
        text = text[:start] + new + text[stop:]
    return text


def as_bytes(rng, text):
    """Mostly as UTF-8, and sometimes in another encoding or with a byte flipped."""
    way = rng.randrange(20)
    data = bytearray(text.encode({1: "utf-16", 2: "utf-8-sig"}.get(way, "utf-8"), "surrogatepass"))
    if way in (1, 3) and data:
        data[rng.randrange(len(data))] = rng.randrange(256)
    return bytes(data)
