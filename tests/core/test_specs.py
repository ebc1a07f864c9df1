import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyturn import InputError
from manyturn.core.specs import Spec, needs_trust, parse_spec, split_outside_brackets


@pytest.mark.parametrize(
    ("text", "spec"),
    [
        ("full", Spec("full")),
        ("window:turns=4, max-age=2", Spec("window", None, {"turns": "4", "max_age": "2"})),
        ("ollama:llama3.2:3b", Spec("ollama", "llama3.2:3b")),
        (
            "openai:m@http://[::1]:80/v1?a=b,key_env=K",
            Spec("openai", "m@http://[::1]:80/v1?a=b", {"key_env": "K"}),
        ),
        (
            "rewrite:model=[openai:m@URL,key_env=K]",
            Spec("rewrite", None, {"model": "openai:m@URL,key_env=K"}),
        ),
        ("regex:pattern=[a][b]", Spec("regex", None, {"pattern": "[a][b]"})),
        (r"py:C:\apps\bot.py:chat", Spec("py", r"C:\apps\bot.py:chat")),
        (r"C:\apps\bot.py:chat", Spec("py", r"C:\apps\bot.py:chat")),
        ("bot.py:Bot,replayable=true", Spec("py", "bot.py:Bot", {"replayable": "true"})),
    ],
)
def test_specs_parse(text, spec):
    assert parse_spec(text) == spec


def test_a_chain_splits_only_outside_brackets():
    assert split_outside_brackets("a:m=[b+c]+d", "+") == ["a:m=[b+c]", "d"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no name"),
        ("a:x=[1", "brackets"),
        ("a:x=]1[", "brackets"),
        ("a:x=1,2", "in brackets"),
        ("a:x=1,x=2", "twice"),
        ("a:x=" + "1" * 10_000, "10,000"),
    ],
)
def test_a_bad_spec_names_its_fault(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_spec(text)


VALUES = st.recursive(
    st.text("ab,+=:@/\\", max_size=6), lambda inner: st.builds("{}[{}]".format, inner, inner)
)


@given(st.dictionaries(st.sampled_from("xyz"), VALUES, min_size=1))
def test_brackets_protect_any_balanced_value(options):
    text = "name:" + ",".join(f"{key}=[{value}]" for key, value in options.items())
    assert parse_spec(text) == Spec("name", None, options)


@given(st.text("py.:a[],= ", max_size=14))
def test_whatever_parses_as_code_needs_trust(text):
    try:
        spec = parse_spec(text)
    except InputError:
        return
    assert needs_trust(text) or not (spec.name == "py" and spec.target)


@pytest.mark.parametrize("option", ["key_env=OPENAI_API_KEY", " key-env =OPENAI_API_KEY"])
def test_a_spec_that_chooses_a_key_needs_trust(option):
    assert "key_env" in parse_spec(f"openrouter:m,{option}").options
    assert needs_trust(f"judge:model=[openrouter:m,{option}]")
    assert not needs_trust("judge:model=openrouter:m")


def test_trust_sees_inside_other_specs():
    assert all(
        map(needs_trust, [" PY : m:f", "judge:model=[py:m:f]", "j:model=[openai:m@http://h]"])
    )
    assert not any(map(needs_trust, ["number:tolerance=1", "regex:pattern=happy:"]))
