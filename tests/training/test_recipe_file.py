import re
import tomllib
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyturn import InputError
from manyturn.training.recipe import Lora, Recipe, Reward
from manyturn.training.recipe_file import load_recipe, parse_settings

HEAD = 'model = "hf:m"\ntasks = "recall"\n'
NAMED = {"model": "hf:m", "tasks": "recall"}
DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def read(tmp_path):
    def call(text, *settings, encoding="utf-8", **options):
        (tmp_path / "r.toml").write_bytes(text.encode(encoding))
        return load_recipe(tmp_path / "r.toml", parse_settings(settings), **options)

    return call


def test_settings_win_over_the_file_and_the_file_over_its_base(read, tmp_path):
    (tmp_path / "b.toml").write_text('base = "turn-ppo"\nsteps = 3\nseed = 4\n', "utf-8")
    text = HEAD + 'base = "b.toml"\nseed = 5\nkl = 0.1\n[optimiser]\nepochs = 3\n'
    recipe = read(text, "kl=0.2", "optimiser.learning_rate=1e-4")
    assert (recipe.credit, recipe.steps, recipe.seed, recipe.kl) == ("gae", 3, 5, 0.2)
    optimiser = recipe.optimiser
    assert (optimiser.minibatches, optimiser.epochs, optimiser.learning_rate) == (2, 3, 1e-4)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_people_save_them_read_like_clean_ones(read, encoding):
    clean = read(HEAD + 'max_tokens = 9\nprotocols = ["full"]\n[optimiser]\nlearning_rate = 0.1\n')
    saved = HEAD + '\nMax-Tokens = 9\nprotocol = "full"\n[Optimizer]\nlr = 0.1\n'
    assert read(saved.replace("\n", "\r\n"), encoding=encoding) == clean


def test_settings_take_the_type_of_their_key(read):
    recipe = read(
        HEAD, "tasks=2024", "lora=true", "filters=void", 'rewards=["a", {use="b", weight=2}]'
    )
    assert (recipe.tasks, recipe.lora, recipe.filters) == ("2024", Lora(), ("void",))
    assert recipe.components == [Reward(use="a"), Reward(use="b", weight=2)]
    assert read(HEAD + "[lora]\nrank = 2\n", "lora=false").lora is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stpes = 3", "line 3: There is no key 'stpes'. Did you mean 'steps'?"),
        ("lr = 0.1", "line 3: .* Did you mean 'optimiser.learning_rate'?"),
        ("[lora]\nrank = 2\nseed = 1", "line 5: .* It belongs at the top"),
        ("steps = 0", "line 3: steps cannot be 0. Expected int >= 1"),
        ("kl = nan", "line 3: kl cannot be nan"),
        ('[optimiser]\n\nschedule = "cosin"', "line 5: .* Did you mean 'cosine'?"),
        ("lora = 8", "line 3: lora cannot be 8. It is a table, with the keys rank"),
        ("rewards = []", "line 3: rewards is empty"),
        ("[[rewards]]\nweight = 2", "lacks the key `use`"),
        ("credit = grpo", r"not a TOML recipe: .*line 3"),
        ("steps = 1\nSteps = 2", "given twice"),
        ('base = "r.toml"', "line 3: base must name a recipe that does not lead back"),
        ('base = "gigp"', "line 3: .* Did you mean 'gigpo'?"),
        ("a = " + "[" * 5000, "not a TOML recipe"),
    ],
    ids=lambda value: value[:24],
)
def test_a_fault_is_named_with_its_line_and_remedy(read, text, message):
    with pytest.raises(InputError, match=message):
        read(HEAD + text)


@pytest.mark.parametrize(
    "text",
    [
        'credit = "py:mine.py:rule"',
        'rewards = [{ use = "judge:model=[openai:m@http://localhost:1]" }]',
        'lora = true\nserver.url = "http://localhost:1"',
    ],
)
def test_code_and_addresses_in_a_file_need_trust(read, text):
    with pytest.raises(InputError, match="--trust"):
        read(HEAD + text)
    assert read(HEAD + text, trust=True) == load_recipe(tomllib.loads(HEAD + text))


def test_a_built_in_recipe_asks_for_the_model_and_the_tasks():
    with pytest.raises(InputError, match="--set model="):
        load_recipe("grpo")
    assert load_recipe("GiGPO", NAMED).credit == "gigpo"
    with pytest.raises(InputError, match="--set data="):
        load_recipe("sft", NAMED)


def test_standardise_is_understood_under_its_other_names(read):
    for word in ("standardise", "standardize", "normalise", "Normalize"):
        (reward,) = read(HEAD + f'rewards = [{{ use = "a", {word} = "group" }}]').components
        assert reward.standardise == "group"


KEYS = st.sampled_from([*Recipe.__struct_fields__, "rank", "use", "url", "base", "epochs"])
VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)


@given(st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_table_gives_a_recipe_that_reads_back_or_a_clear_error(table):
    try:
        recipe = load_recipe(NAMED | table)
    except InputError:
        return
    assert load_recipe(msgspec.to_builtins(recipe)) == recipe


def test_true_and_false_may_be_set_as_python_writes_them():
    recipe = load_recipe(NAMED, parse_settings(["lora=True", "server=False"]))
    assert (recipe.lora.rank, recipe.server) == (16, None)


def test_the_manual_has_every_key_and_its_fragments_are_recipes():
    pages = [page.read_text("utf-8") for page in DOCS.glob("*.md")]
    for page in pages:
        for block in re.findall(r"^```toml\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
            if "[project" not in block:
                load_recipe(NAMED | tomllib.loads(block))
    manual = (DOCS / "training.md").read_text("utf-8")
    assert [key for key in Recipe.__struct_fields__ if f"`{key}`" not in manual] == []
