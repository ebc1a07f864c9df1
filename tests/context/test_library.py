import pytest

import manyturn as mt
from manyturn.context.library import read_library, write_library
from support.needs import ROOT

SAMPLE = ROOT / "tests" / "samples" / "lessons-v1.json"


def test_the_first_format_opens_and_survives_a_rewrite(tmp_path):
    library = read_library(SAMPLE)
    assert library.lessons[2] == "Don’t guess: ask first, as at a café."
    assert library.read["fef06f11a32cf66c747d56442bb127ae"] == "shopping-easy-1-9452bb29"
    write_library(tmp_path / "l.json", library)
    assert [read_library(path) for path in tmp_path.iterdir()] == [library]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_it_opens_as_windows_saves_it(encoding, tmp_path):
    (path := tmp_path / "l.json").write_text(SAMPLE.read_text("utf-8"), encoding, newline="\r\n")
    assert read_library(path) == read_library(SAMPLE)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b'{"lessons": [\n"a" "b"]}', "line 2"),
        (b'{"lessons": ["caf\xe9"]}', "not UTF-8"),
        (b'{"lessons": ["\\ud800"]}', "not UTF-8"),
        (b'{"lessons": [1]}', "not a file of lessons"),
        (b'{"lessons": [], "version": ' + b"9" * 5000 + b"}", "not a file of lessons"),
        (b"[" * 100_000, "not a file of lessons"),
        (b'{"version": 2, "tips": []}', "has format 2"),
    ],
    ids=range(7),
)
def test_a_damaged_file_gets_one_clear_error(content, said, tmp_path):
    (path := tmp_path / "l.json").write_bytes(content)
    with pytest.raises(mt.InputError, match=said):
        read_library(path)
