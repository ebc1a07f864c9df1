"""The answers of the picture families and of `zoom`, read back from the pixels alone."""

import json
import re
from functools import cache

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import manyturn as mt
from manyturn.core.media import data_of, media_of
from manyturn.core.messages import ToolCall
from manyturn.core.pixels import opened
from manyturn.envs.zoom.board import WHOLE, Disc, view
from manyturn.runs.taskset import load_tasks
from manyturn.tasks.families.scenes import COLOURS
from support.fakes import FakeModel
from support.media import image, words


def pixels(part):
    return np.asarray(opened(data_of(part)))


def where(seen, colour):
    return np.nonzero((seen == COLOURS[colour]).all(2))


def ink(seen):
    return seen.max(2) < 128


def glyph(mask):
    cut = Image.fromarray(mask).convert("L")
    return np.asarray(cut.crop(cut.getbbox()).resize((24, 24)), float)


@cache
def printed(text):
    sheet = Image.new("RGB", (900, 100), "white")
    ImageDraw.Draw(sheet).text((9, 9), text, "black", ImageFont.load_default(60))
    return glyph(ink(np.asarray(sheet)))


def nearest(mask, texts):
    return min(texts, key=lambda text: np.abs(printed(text) - glyph(mask)).sum())


def digits(mask):
    edges = np.flatnonzero(np.diff(np.r_[0, mask.any(0), 0])).reshape(-1, 2)
    return "".join(nearest(mask[:, start:end], "0123456789") for start, end in edges)


def read_shapes(seen, question, task):
    filled = {"square": 1, "circle": 0.785, "triangle": 0.5}[
        re.search("square|circle|triangle", question)[0]
    ]
    for colour in COLOURS:
        ys, xs = where(seen, colour)
        if len(xs) and abs(len(xs) / np.ptp(xs) / np.ptp(ys) - filled) < 0.05:
            return colour
    return None


def read_charts(seen, question, task):
    heights = np.bincount(where(seen, "blue")[1] // 130)
    at = heights.argmax() if "tallest" in question else heights.argmin()
    return nearest(ink(seen[468:, 8 + 124 * at : 132 + 124 * at]), task.choices)


def read_grids(seen, question, task):
    row = ["top", "middle", "bottom"].index(re.search(r"(\w+) row", question)[1])
    column = ["left", "middle", "right"].index(re.search(r"(\w+) column", question)[1])
    return digits(ink(seen[26 + 160 * row :, 26 + 160 * column :][:140, :140]))


@pytest.mark.parametrize("split", ["test", "train"])
@pytest.mark.parametrize("read", [read_shapes, read_charts, read_grids])
def test_the_answer_is_in_the_named_picture_and_the_decoys_in_the_stale_one(read, split):
    family = read.__name__.removeprefix("read_")
    for task in load_tasks(f"{family}:n=3,split={split}").by_version.values():
        question, decoy = task.shards[-1], task.decoys[0]
        name = re.search(r"\w+'s (card|chart|grid)", question)[0]
        (at,) = [at for at, shard in enumerate(task.shards[:-1]) if name in shard]
        assert list(map(len, task.attachments)) == [1, 1, 0, 0, 0, 0]
        assert read(pixels(task.attachments[at][0]), question, task) == task.answer
        assert read(pixels(decoy.attachments[0]), question, task) == decoy.answer != task.answer
        assert decoy.replaces == at + 1 and task.answer not in task.prompt


def looker(tool):
    """Finds the disc by its colour, looks closer, and reads the digits."""

    def reply(messages):
        shown = [pixels(part) for message in messages for part in media_of(message)]
        if messages[-1].role == "tool":
            middle = shown[-1][156:356, 106:406]
            return digits(ink(middle))
        if not (colour := re.search(r"the (\w+) disc\?", messages[-1].text)):
            return "Go on."
        ys, xs = (each / 5.12 for each in where(shown[0], colour[1]))
        x, y, half = xs.mean(), ys.mean(), max(1, np.ptp(xs) * 0.4)
        edges = {"left": x - half, "top": y - half, "right": x + half, "bottom": y + half}
        arguments = edges if tool == "crop" else {"x": x, "y": y, "factor": 50 / half}
        return mt.Message("assistant", None, (ToolCall("c", tool, json.dumps(arguments)),))

    return FakeModel(reply)


@pytest.mark.parametrize(
    ("level", "tool"), [("easy", "crop"), ("medium", "zoom"), ("hard", "crop")]
)
def test_a_solver_that_looks_closer_reads_every_code(tmp_path, level, tool):
    run = mt.evaluate(f"zoom:n=2,level={level}", looker(tool), out=tmp_path / "r.db", repeats=1)
    episodes = list(run.episodes())
    assert episodes and {(e.score.value, e.score.metrics["tool_calls"]) for e in episodes} == {
        (1, 1)
    }


@pytest.mark.parametrize("level", ["easy", "medium", "hard"])
def test_without_the_tools_any_other_code_would_look_the_same(level):
    for task in load_tasks(f"zoom:n=2,level={level}").by_version.values():
        others = [Disc(*disc)._replace(code="0000") for disc in task.meta["discs"]]
        assert task.attachments[0] == (view(others, WHOLE),)
        assert task.answer not in task.prompt + task.system


def results_of(tmp_path, task, tools, *calls):
    made = tuple(ToolCall(f"c{n}", name, json.dumps(each)) for n, (name, each) in enumerate(calls))
    model = FakeModel(mt.Message("assistant", None, made), "x")
    settings = {"tools": tools, "protocols": ["full"], "repeats": 1, "out": tmp_path / "r.db"}
    (episode,) = mt.evaluate(
        [{"prompt": "Look.", "answer": "x"} | task], model, **settings
    ).episodes()
    return [message for message in episode.messages if message.role == "tool"]


def test_the_tools_work_on_a_users_own_image_and_refuse_places_outside_it(tmp_path):
    photo = Image.new("RGB", (200, 100), "white")
    photo.paste(COLOURS["red"], (100, 0, 200, 50))
    corner, *refused = results_of(
        tmp_path,
        {"image": photo},
        "zoom",
        ("crop", {"left": 60, "top": 0, "right": 100, "bottom": 40}),
        ("crop", {"left": 60, "top": 0, "right": 50, "bottom": 40}),
        ("zoom", {"x": 50, "y": 50, "factor": 1e9}),
    )
    seen = pixels(corner.content[0])
    assert seen.shape == (512, 1024, 3) and (seen == COLOURS["red"]).all()
    assert all("must be from 0 to 100" in each.content for each in refused)


CAMERA = """
import io
from PIL import Image
from support.media import picture

def snap():
    "Take a photo."
    with open(__file__ + ".calls", "a") as file:
        file.write("x")
    return ["The hall.", Image.open(io.BytesIO(picture()))]

TOOLS = [snap]
"""


def test_a_users_tool_may_return_an_image_which_is_recorded_once(tmp_path):
    (tmp_path / "camera.py").write_text(CAMERA, "utf-8")
    for answer in "xy":  # A new answer plays the episode again, with the recorded result.
        task = {"id": "t", "answer": answer}
        (photo,) = results_of(tmp_path, task, f"py:{tmp_path / 'camera.py'}:TOOLS", ("snap", {}))
        assert photo.content == (image(), words("The hall."))
    assert (tmp_path / "camera.py.calls").read_text("utf-8") == "x"
    piece = image()["image_url"]["url"][200:240].encode()
    assert (tmp_path / "r.db").read_bytes().count(piece) == 1
