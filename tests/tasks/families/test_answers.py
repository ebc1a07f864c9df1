"""Every answer is worked out again here from the text alone, by other means than the solvers'."""

import re
from functools import cache
from string import Formatter

import pytest

from manyturn.core.messages import Message
from manyturn.scorers import TaskScorer
from manyturn.tasks.families import FAMILIES, SHARDED_FAMILIES
from manyturn.tasks.families.draw import wordings

LEVELS = ["easy", "medium", "hard"]
BLANKS = {"slot": r"\w+", "value": r"\w+", "price": r"\d+", "has": "[a-z, ]+", "options": ".+"}
BLANKS |= {"question": r"[A-Z][\w' ]+\?", "slots": r"guest, city[\w, ]+"}
SUBJECT = r"[Tt]he new booking|\w+'s booking|\w+ (?:number|code)|\w+"


@cache
def pattern_of(template):
    pattern, seen = "", set()
    for literal, blank, _, _ in Formatter().parse(template):
        pattern += re.escape(literal)
        if blank:
            shape = BLANKS.get(blank, SUBJECT)
            pattern += f"(?P={blank})" if blank in seen else f"(?P<{blank}>{shape})"
            seen.add(blank)
    return re.compile(pattern)


def read_sentence(text, table):
    """The one meaning that a sentence has under the family's wordings."""
    readings = []
    for role, templates in table.items():
        for template in templates if role != "frames" else ():
            if match := pattern_of(template).fullmatch(text):
                fact = {
                    key: each.replace("The ", "the ") for key, each in match.groupdict().items()
                }
                kind, _, detail = role.partition("_")
                if detail in ("city", "job", "name", "day", "room"):
                    fact |= {"kind": kind, "slot": detail}
                elif detail in ("opening", "closing", "required"):
                    fact |= {"kind": kind, "who": detail}
                if fact.get("kind") == "only":
                    fact |= {"kind": "set", "who": "the new booking"}
                if fact.get("slot") != "guest" and (fact := {"kind": role} | fact) not in readings:
                    readings.append(fact)
    assert len(readings) == 1, (text, readings)
    return readings[0]


def read(task, shards):
    table = wordings(task.meta["family"], task.meta["split"])
    opener, question = map(pattern_of, table["frames"][int(task.meta["wording"][-1]) - 1])
    asked = re.search(f" {question.pattern}$", shards[-1])
    sentences = [*shards[1:-1], shards[-1][: asked.start()]]
    frame = opener.fullmatch(shards[0]).groupdict() | asked.groupdict()
    facts = [read_sentence(text, table) for text in sentences]
    return globals()[f"solve_{task.meta['family']}"](facts, frame, table)


def trace_back(facts, who, slot=None):
    """Follow a value backwards from the end to the sentence that stated it."""
    facts = [fact for fact in facts if fact.get("slot") == slot and "who" in fact]
    for fact in facts:
        if fact["kind"] == "pin" and fact["who"] == who:
            return fact["value"]
    skip = False
    for fact in reversed(facts):
        if fact["who"] != who and (fact["kind"], fact.get("other")) != ("swap", who):
            continue
        if skip:
            skip = False
        elif fact["kind"] == "revert":
            skip = True
        elif fact["kind"] in ("copy", "swap"):
            who = fact["other"] if fact["who"] == who else fact["who"]
        else:
            return fact["value"]
    raise AssertionError(f"{who} has no {slot}")


def solve_recall(facts, frame, table):
    asked = read_sentence(frame["question"], table)
    return trace_back(facts, asked["who"], asked["slot"])


def solve_corrections(facts, frame, table):
    return trace_back(facts, frame["who"])


def solve_booking(facts, frame, table):
    slots = re.split(", | and ", frame["slots"].replace("guest", "name"))
    mentions = [fact["value"] for fact in facts if fact["kind"] == "mention"]
    return [trace_back(facts, "the new booking", slot) for slot in slots] + mentions


def solve_shopping(facts, frame, table):
    log = []

    def on_list():
        return {item for item, present in dict(log).items() if present}

    for fact in facts:
        kind, value, other = fact["kind"], fact.get("value"), fact.get("other")
        if kind == "remove_next":
            added = [item for item, present in log if present]
            assert added.count(other) == 1
            other = added[added.index(other) + 1]
        if kind in ("remove", "remove_next", "replace"):
            assert other in on_list()
            log.append((other, False))
        if kind == "restore":
            log.append(([item for item, present in log if not present][-1], True))
        if kind in ("add", "replace", "add_if" if other in on_list() else "add_unless"):
            log.append((value, True))
    return sorted(on_list())


def solve_constraints(facts, frame, table):
    listed = [read_sentence(text, table) for text in re.split(r"(?<=\.) ", frame["options"])]
    has = {hotel["who"]: hotel["has"].split(", ") for hotel in listed}
    prices = {hotel["who"]: int(hotel["price"]) for hotel in listed}
    assert len(set(prices.values())) == len(listed)
    assert all(len(set(each)) == len(each) for each in has.values())

    def meets(hotel, fact):
        value = fact["value"]
        same = (value in has[hotel]) == (value in has.get(fact.get("other"), ()))
        return {
            "need": value in has[hotel],
            "avoid": value not in has[hotel],
            "ban": value != hotel,
            "like": same,
            "unlike": not same,
            "floor": value.isdigit() and prices[hotel] > int(value),
        }.get(fact["kind"], True)

    standing = {fact["value"]: fact for fact in facts}.values()
    return min((each for each in has if all(meets(each, f) for f in standing)), key=prices.get)


def solve_arithmetic(facts, frame, table):
    has = {}
    for fact in sorted(facts, key=lambda fact: fact["kind"] == "bonus"):
        a, b, n = has.get(fact["who"], 0), has.get(fact.get("other"), 0), int(fact.get("value", 0))
        has[fact["who"]], has[fact.get("other")] = {
            "lose": (a - n, b),
            "double": (a + a, b),
            "match": (a + b, b),
            "swap": (b, a),
            "give": (a - n, b + n),
            "give_half": ((a + 1) // 2, b + a // 2),
            "give_if_more": (a - n, b + n) if a > b else (a, b),
            **dict.fromkeys(["start", "gain", "bonus"], (a + n, b)),
        }[fact["kind"]]
        assert min(has.values()) >= 0
    return str(has[frame["who"]])


def solve_instructions(facts, frame, table):
    """A reply that obeys the rules, since the task's own answer is a pattern."""
    words = {f["who"]: trace_back(facts, f["who"]) for f in facts if f["kind"] == "set"}
    forms = {fact["kind"]: fact.get("value") for fact in facts}
    reply = [words.get("opening", "Well"), frame["city"], "is", words.get("required", "truly")]
    reply += ["very"] * (int(forms.get("exactly", 7)) - 6) + ["fine", words.get("closing", "now")]
    return " ".join(reply).upper() + "." if "capitals" in forms else " ".join(reply) + "."


def with_decoy(task, decoy):
    shards = list(task.shards)
    if decoy.replaces:
        shards[decoy.replaces - 1] = decoy.text
    else:
        shards.insert(1, decoy.text)
    return shards


def as_reply(answer):
    return answer if isinstance(answer, str) else ", ".join(answer)


async def passes(task, reply):
    messages = [Message("user", task.prompt), Message("assistant", reply)]
    return (await TaskScorer().score(task, messages, None)).passed


@pytest.mark.parametrize("split", ["test", "train"])
@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("family", SHARDED_FAMILIES)
def test_answers_of_tasks_and_decoys_follow_from_the_text(family, level, split):
    for length, n in [(None, 24), (3, 8), (4, 8), (7, 8), (50, 3)]:
        for task in FAMILIES[family](n=n, level=level, split=split, length=length):
            versions = [(with_decoy(task, decoy), decoy.answer) for decoy in task.decoys]
            for shards, answer in [(task.shards, task.answer), *versions]:
                found = read(task, shards)
                assert re.search(answer, found) if family == "instructions" else found == answer


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("family", SHARDED_FAMILIES)
async def test_the_ideal_reply_passes_and_lazy_or_stale_ones_fail(family, level):
    for task in FAMILIES[family](n=24, level=level):
        assert await passes(task, as_reply(read(task, task.shards))), task
        wrong = ["", "Sure, tell me more.", ", ".join(task.choices), " or ".join(task.choices)]
        wrong += [as_reply(read(task, with_decoy(task, decoy))) for decoy in task.decoys]
        # Where nothing is taken back and all must be repeated, an echo is a right answer.
        if family not in ("shopping", "booking") or level == "hard":
            wrong.append(task.prompt)
        for reply in wrong:
            assert not await passes(task, reply), (task, reply)


@pytest.mark.parametrize("level", LEVELS)
async def test_breaking_any_one_instruction_fails(level):
    table = wordings("instructions", "test")
    for task in FAMILIES["instructions"](n=24, level=level):
        ideal = read(task, task.shards)
        first, city, verb, required, *middle, last = ideal.removesuffix(".").split()
        breaches = {
            "set_opening": ideal.replace(first, "SO"),
            "set_closing": ideal.replace(last, "SO"),
            "set_required": ideal.replace(required, "SO"),
            "at_most": ideal.replace(city, city + " SO" * 10),
            "exactly": ideal.replace(f" {verb} ", " "),
            "no_commas": ideal.replace(city, city + ","),
            "capitals": ideal.replace(f" {verb} ", " is "),
            "no_the": ideal.replace(f" {verb} ", " THE "),
        }
        assert not await passes(task, ideal.replace(city, "IT"))
        assert await passes(
            task, f"**{first}** {city} {verb} {required} {' '.join(middle)} {last}!"
        )
        for role, reply in breaches.items():
            was_asked = any(pattern_of(each).search(task.prompt) for each in table[role])
            if (level, role) != ("hard", "at_most"):  # That breaks the exact count as well.
                assert await passes(task, reply) != was_asked, (task, role)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("family", ["recall", "corrections", "constraints"])
def test_the_place_of_a_mention_does_not_give_the_answer_away(family, level):
    tasks = FAMILIES[family](n=80, level=level)
    for place in (0, 1, -2, -1):
        hits = 0
        for task in tasks:
            mentioned = [word for word in re.findall(r"\w+", task.prompt) if word in task.choices]
            hits += mentioned[place : place + 1 or None] == [task.answer]
        # An easy correction has only two places to be in.
        assert hits / len(tasks) < (0.65 if (family, level) == ("corrections", "easy") else 0.45)


def test_a_hard_correction_is_seldom_the_last_number_given_for_it():
    tasks = FAMILIES["corrections"](n=60, level="hard")
    hits = 0
    for task in tasks:
        label = re.findall(r"(\w+ (?:number|code))\b", task.shards[-1].split(". ", 1)[1])
        label = next(each for each in label if each in " ".join(task.shards[1:-1]))
        stated = [text for text in task.shards[:-1] if label in text and re.search(r"\d", text)]
        hits += task.answer in stated[-1]
    assert hits / len(tasks) < 0.25
