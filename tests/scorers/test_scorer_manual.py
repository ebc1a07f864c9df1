import json
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "scorers.md"


def test_the_manual_lists_every_scorer():
    # In a process of its own, as other tests register scorers.
    command = [sys.executable, "-m", "manyturn", "list", "scorers", "--json"]
    listed = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    table = PAGE.read_text("utf-8").partition("\n## ")[0]
    named = set(re.findall(r"^\| \[?`([\w-]+)", table, re.MULTILINE))
    assert named == {each["name"] for each in listed["scorers"]}
