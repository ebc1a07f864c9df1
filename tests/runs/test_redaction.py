import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import manyturn as mt
from manyturn.runs.redaction import Redactor

SECRETS = {
    "[email]": ["ann.lee+x@mail.example.co.uk", "jörg@müller.example", "o'neil@example.com"],
    "[card]": ["4111111111111111", "4111 1111 1111 1111", "3782-822463-10005"],
    "[phone]": [
        "+44 20 7946 0958",
        "+1 (415) 555-0132",
        "(415) 555-0132",
        "415.555.0132",
        "4155550132",
        "020 7946 0958",
        "06 39 98 12 34",
    ],
    "[key]": [
        "sk-proj-" + "a1_B" * 10,
        "ghp_" + "a1" * 18,
        "AKIA" + "A1" * 8,
        "eyJ" + "a" * 10 + ".eyJ" + "b" * 10 + ".c-d",
        "-----BEGIN RSA " + "PRIVATE KEY-----\nAB+/\n-----END RSA PRIVATE KEY-----",
    ],
}
MARKED = [(secret, marker) for marker, secrets in SECRETS.items() for secret in secrets]


@pytest.mark.parametrize(("secret", "marker"), MARKED)
@pytest.mark.parametrize("frame", ["{}", "It is {}.", "Here:\n{}, thanks", '"to": "{}"'])
def test_each_kind_is_replaced_whole(secret, marker, frame):
    assert Redactor().text(frame.format(secret)) == frame.format(marker)


def test_a_card_is_found_among_other_numbers():
    assert Redactor().text("12 4111 1111 1111 1111 12 27") == "12 [card] 12 27"


@pytest.mark.parametrize(
    "text",
    [
        "On 2024-05-17 at 10:30, or 01.02.2024, or 01/02/2024",
        "It costs 1,234,567.89, and pi is 3.4111111111111111",
        "Order 4111111111111112 at 1716000000 from 192.168.100.200",
        "1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16",
        "a task-management-system-overview, x@y, @name",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert Redactor().text(text) == text


@pytest.mark.parametrize(
    "unit", ["a", "a.", "a@", "a'", "1 ", "+1", "eyJ-", "-----BEGIN PRIVATE KEY-----"]
)
def test_long_runs_do_not_make_the_search_quadratic(unit):
    assert Redactor().text(f"ann@example.com {unit * 200_000}").startswith("[email] ")


def test_every_place_in_a_call_is_searched_and_the_shapes_hold():
    mail = "ann@example.com"
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA/4155550132/A="}}
    asked = mt.Message("user", ({"type": "text", "text": mail}, image), extra={"name": mail})
    arguments = json.dumps({"card": 4111111111111111, "note": f"to\n{mail}", mail: 1})
    calls = (mt.ToolCall("c", "f", arguments), mt.ToolCall("d", "f", "{" + mail))
    reply = mt.Message("assistant", None, calls, reasoning=mail, extra={"blocks": [{"x": mail}]})
    request = {"seed": 4155550132, "extra": {"user": mail}}
    call = mt.Call((asked,), reply, request=request, tokens=mt.Tokens((1,), (2,)))
    redacted = Redactor(["text|x*"]).call(call)
    assert "ann@" not in repr(Redactor().call(call)) and redacted.tokens is None
    assert redacted.messages[0].content[0].keys() == {"type", "text"}
    assert redacted.messages[0].content[1] == image and redacted.request["seed"] == 4155550132
    kept = json.loads(Redactor().call(call).reply.tool_calls[0].arguments)
    assert kept == {"card": "[card]", "note": "to\n[email]", "[email]": 1}


@given(st.lists(st.sampled_from([secret for secret, _ in MARKED]) | st.text("abc .,\n")))
def test_no_secret_survives_in_any_company(pieces):
    text = Redactor().text("; ".join(pieces))
    assert not any(secret in text for secret, _ in MARKED)
