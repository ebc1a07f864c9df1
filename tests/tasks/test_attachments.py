import json
import os
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from manyturn.core import media
from manyturn.core.errors import InputError
from manyturn.core.media_formats import image_size
from manyturn.tasks.files import read_tasks
from manyturn.tasks.records import make_tasks
from manyturn.tasks.writing import task_lines
from support.media import audio, image, picture, recording


@pytest.fixture
def read(tmp_path):
    folder = tmp_path / "tasks"
    (folder / "in").mkdir(parents=True)
    (folder / "a.png").write_bytes(picture(1))
    (folder / "in" / "b.png").write_bytes(picture(2))
    (folder / "q.wav").write_bytes(recording())
    (tmp_path / "outside.png").write_bytes(picture(3))

    def read(name, text, **options):
        (folder / name).write_text(text, "utf-8")
        return read_tasks(folder / name, **options)

    return read


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "shard_1,Image 1,shard_2,shard_3,audio_3\nLook.,a.png | in\\b.png,Wait.,,q.wav"),
        (
            "t.csv",
            'shards,images,audio_3\n"[""Look."", ""Wait.""]","[""a.png"", ""in/b.png""]",q.wav',
        ),
        (
            "t.yaml",
            "- shards:\n  - {text: Look., image: [a.png, in/b.png]}\n  - Wait.\n  - audio: q.wav",
        ),
    ],
)
def test_each_format_attaches_files_to_the_same_shards(read, name, text):
    (task,) = read(name, text)
    assert (task.prompt, task.shards) == ("Look.\nWait.", ("Look.", "Wait.", ""))
    assert task.attachments == ((image(1), image(2)), (), (audio(),))


def test_turns_prompts_and_decoys_take_attachments_and_are_written_out_whole(read, tmp_path):
    tasks = read(
        "t.yaml",
        """
- {image: a.png, turns: [Look., {audio: q.wav, answer: 1}]}
- {prompt: Look. What is it?, image: a.png, decoy: This., decoy_answer: x, decoy_image: in/b.png}
- {audio: q.wav, answer: 4}
""",
    )
    assert [turn.attachments for turn in tasks[0].turns] == [(image(1),), (audio(),)]
    assert tasks[1].attachments == ((image(1),), ())
    assert tasks[1].decoys[0].attachments == (image(2),)
    assert (tasks[2].shards, tasks[2].attachments) == (("",), ((audio(),),))
    assert read("again.jsonl", "".join(task_lines(tasks, tmp_path / "x.jsonl"))) == tasks
    assert make_tasks(tasks) == tasks
    (table,) = read("t.csv", "turn_1,image_1,turn_2,audio_2,answer_2\nLook.,a.png,,q.wav,1")
    assert table == tasks[0]


def test_tasks_that_differ_only_in_their_image_keep_their_ids_when_alone(read):
    both = read("t.csv", "prompt,image\nWhat?,a.png\nWhat?,in/b.png")
    assert read("t.csv", "prompt,image\nWhat?,in/b.png") == both[1:]
    assert both[0].id != both[1].id and both[0].cluster is None


def test_python_may_give_paths_bytes_and_pillow_images(read, tmp_path):
    path = tmp_path / "outside.png"
    with Image.open(path) as opened:
        given = [path, str(path), picture(3), opened, image(3), image(3)["image_url"]["url"]]
        (task,) = make_tasks([{"prompt": "What?", "image": given}])
    assert task.attachments == ((image(3),) * 6,)


@pytest.mark.parametrize("path", ["../outside.png", "link.png", "up/outside.png", "ABSOLUTE"])
def test_a_file_outside_the_folder_needs_trust(read, tmp_path, path):
    (tmp_path / "tasks" / "link.png").symlink_to(tmp_path / "outside.png")
    (tmp_path / "tasks" / "up").symlink_to(tmp_path)
    path = path.replace("ABSOLUTE", str(tmp_path / "outside.png"))
    line = json.dumps({"prompt": "What?", "image": path})
    with pytest.raises(InputError, match=r"line 1: .*outside the task file's folder.*--trust"):
        read("t.jsonl", line)
    assert read("t.jsonl", line, trust=True)[0].attachments == ((image(3),),)


@pytest.mark.parametrize(
    ("field", "complaint"),
    [
        ({"image": "gone.png"}, "Cannot read the image 'gone.png'"),
        ({"image": "nul\0.png"}, "Cannot read the image"),
        ({"image": "loop"}, "Cannot read the image"),
        ({"image": "q.wav"}, "not PNG, JPEG, GIF or WebP"),
        ({"audio": "a.png"}, "not WAV"),
        ({"image": "pipe"}, "not a plain file"),
        ({"image": "long.png"}, "limit is 20 MiB"),
        ({"image": "wide.png"}, "9,000 × 9,000 pixels"),
        ({"image": "https://example.invalid/a.png"}, "none is fetched"),
        ({"image": "data:image/png;base64,@@"}, "not base64"),
        ({"image": ["a.png"] * 1001}, "1,000 attachments"),
        ({"attachments": ["a.png"]}, "Name files under 'image'"),
        (
            {"attachments": [[{"type": "image_url", "image_url": "file:///a"}]]},
            "fetches no address",
        ),
    ],
)
def test_a_bad_attachment_is_refused_with_its_line(read, tmp_path, field, complaint):
    folder = tmp_path / "tasks"
    os.mkfifo(folder / "pipe")
    (folder / "loop").symlink_to("loop")
    (folder / "wide.png").write_bytes(picture()[:16] + struct.pack(">II", 9000, 9000))
    with (folder / "long.png").open("wb") as file:
        file.truncate(media.MAX_BYTES + 1)
    with pytest.raises(InputError, match=f"t.jsonl, line 1: .*{complaint}"):
        read("t.jsonl", json.dumps({"prompt": "What?"} | field))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.tuples(st.integers(1, 300), st.integers(1, 40)),
    st.sampled_from(
        [
            {"format": "PNG"},
            {"format": "GIF"},
            {"format": "JPEG"},
            {"format": "JPEG", "progressive": True, "comment": b"\xff\xc0" * 9},
            {"format": "WEBP"},
            {"format": "WEBP", "lossless": True},
            {"format": "WEBP", "xmp": b"<x/>"},
        ]
    ),
    st.integers(0, 200),
)
def test_the_size_in_a_header_is_the_one_that_pillow_wrote(size, options, cut):
    data = picture(size=size, **options)
    assert image_size(data) == size
    assert image_size(data[:cut]) in (size, (0, 0))


@pytest.mark.parametrize(
    "names", [("caf\xe9.png", "cafe\u0301.png"), ("cafe\u0301.png", "caf\xe9.png")]
)
def test_an_accent_in_a_name_may_be_stored_either_way(read, tmp_path, names):
    (tmp_path / "tasks" / names[0]).write_bytes(picture(4))
    (task,) = read("t.csv", f"prompt,image\nLook.,{names[1]}")
    assert task.attachments == ((image(4),),)


def test_a_transcript_column_gives_the_words_of_the_recording_beside_it(read):
    spoken = audio() | {"transcript": "Two and two?"}
    rows = ["Add.,q.wav,Two and two?", "Sum.,q.wav,", "Both.,q.wav|q.wav,Hm.", "Read.,,Minutes."]
    one, blank, both, written = read("t.csv", "\n".join(["prompt,audio,Transcript", *rows]))
    assert (one.attachments, blank.attachments) == (((spoken,),), ((audio(),),))
    assert both.attachments == ((audio(), audio()),)
    assert written.meta == {"Transcript": "Minutes."}
    (task,) = read("t.csv", "shard_1,audio_2,transcript_2\nListen.,q.wav,Two and two?")
    assert task.attachments == ((), (spoken,))
