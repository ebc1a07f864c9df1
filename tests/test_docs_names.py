"""What the manual names but cannot run must exist: links, commands, flags, specs, recipe keys."""

import re
import shlex
import tomllib
from itertools import pairwise
from string import Template

import pytest

from manyturn.cli import app
from manyturn.context import CONTEXTS
from manyturn.core.specs import spec_name, split_outside_brackets
from manyturn.credit.library import ESTIMATORS
from manyturn.envs.catalogue import PROTOCOLS, TOOLS
from manyturn.runs.taskset import TASKS
from manyturn.scorers import SCORERS
from manyturn.speech.voices import VOICES
from manyturn.suites import SUITES
from manyturn.training.learning.losses import LOSSES
from manyturn.training.playing.filters import FILTERS
from manyturn.training.playing.sampling import SAMPLERS
from manyturn.training.recipe_file import catalogue, parse_settings
from manyturn.training.recipe_keys import tidied
from manyturn.training.rewards import REWARDS
from support.manual import BLOCK, PAGES
from support.needs import ROOT

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
SPECS_BY_FLAG = {
    "--protocol": PROTOCOLS,
    "--context": CONTEXTS,
    "--scorer": SCORERS,
    "--tools": TOOLS,
    "--speak": VOICES,
}
COMMAND = re.compile(r"^(?:\$ )?(?:\w+=\S+ )*(?:.* (?:-m|do) )?manyturn (.+?)(?:; done)?$", re.M)


def blocks(page, language):
    found = BLOCK.findall(page.read_text("utf-8"))
    return [code for each, title, code in found if each == language and not title]


def prose(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def commands(page):
    for block in blocks(page, "console"):
        code = block.replace("\\\n", " ")
        assigned = re.findall(r'^(\w+)=("[^"]*"|\S+)$', code, re.MULTILINE)
        values = {name: " ".join(value.strip('"').split()) for name, value in assigned}
        for line in COMMAND.findall(Template(code).safe_substitute(values)):
            yield shlex.split(line, comments=True)


@each_page
def test_links_lead_to_a_file_and_to_its_heading(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


@each_page
def test_commands_that_are_not_run_have_known_flags_specs_and_keys(page):
    for words in commands(page):
        app.parse_args(words, print_error=False, exit_on_error=False)
        if words[0] in ("eval", "tune") and spec_name(words[1]) in TASKS.builtin:
            TASKS.find(words[1])
        for flag, value in pairwise(words):
            if flag == "--set":
                for key, setting in parse_settings([value]).items():
                    tidied(nested(key.split("."), setting))
            elif flag in SPECS_BY_FLAG:
                for spec in split_outside_brackets(value, "+"):
                    if spec_name(spec) != "py":
                        SPECS_BY_FLAG[flag].find(spec)


def test_commands_are_found_however_they_are_written(tmp_path):
    (page := tmp_path / "page.md").write_text(
        "```console\n$ manyturn demo  # A remark.\nThen: manyturn view\nM=hf:any\n"
        "A=1 manyturn serve \\\n  --model $M\n$ torchrun -m manyturn list\n```\n"
    )
    assert list(commands(page)) == [["demo"], ["serve", "--model", "hf:any"], ["list"]]


def nested(keys, value):
    return {keys[0]: nested(keys[1:], value)} if keys else value


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "toml")], ids=lambda page: page.name
)
def test_parts_of_recipes_have_known_keys(page):
    for table in map(tomllib.loads, blocks(page, "toml")):
        # `base` is read before the keys, and `project` belongs to a pyproject.toml.
        own = {key: value for key, value in table.items() if key not in ("base", "project")}
        assert tidied(own).keys() == own.keys()


def methods():
    """The specs in the second column of each table, by its section."""
    parts = re.split(r"^## (.+)", prose(ROOT / "docs" / "methods.md"), flags=re.MULTILINE)
    return {
        title.lower(): re.findall("`(.+?)`", "".join(re.findall(r"^\|.+?\|(.+?)\|", text, re.M)))
        for title, text in zip(parts[1::2], parts[2::2], strict=True)
    }


@pytest.mark.parametrize(
    "registry",
    [PROTOCOLS, CONTEXTS, ESTIMATORS, LOSSES, SAMPLERS, REWARDS, FILTERS, TASKS],
    ids=lambda registry: registry.kind,
)
def test_the_specs_in_the_catalogue_of_methods_load(registry):
    assert [registry.find(spec) for spec in methods()[registry.kind]]


def test_the_catalogue_has_every_suite_recipe_and_estimator_that_is_not_our_own():
    listed = {kind: set(map(spec_name, specs)) for kind, specs in methods().items()}
    recipes = {each["name"] for each in catalogue()}
    assert SUITES.keys() <= listed["tasks"]
    assert recipes ^ listed["recipes"] == {"self-distill", "user"}
    assert ESTIMATORS.builtin.keys() - listed["estimators"] - recipes == {"return"}
