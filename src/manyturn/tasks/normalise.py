"""One record as one task."""

import re
from collections.abc import Mapping
from itertools import islice

import msgspec
from msgspec.structs import replace

from manyturn.core.errors import InputError, suggest
from manyturn.core.media import Part
from manyturn.core.messages import Json
from manyturn.core.tasks import Decoy, ScriptTurn, Task
from manyturn.tasks.attachments import KINDS, MAX_PER_TASK, Attacher, with_transcripts
from manyturn.tasks.fields import as_answer, as_json, as_list, as_mapping, as_text, whole_number
from manyturn.tasks.formats.values import Written, excerpt
from manyturn.tasks.names import DECOY, SHARD, TASK, TURN, Layout, Names
from manyturn.tasks.sentences import split_sentences

MAX_SHARDS = 10_000

_DECOY_COLUMNS = [name for name in TASK.fields if name.startswith("decoy") and name != "decoys"]
_WORKED_SOLUTION = re.compile(r"\n#### *(-?[0-9][0-9,.]*)\Z")


def normalise(record: Mapping[str, Json], attacher: Attacher | None = None) -> Task:
    """The task that a record describes. Its id is empty if the record gives none."""
    layout = _layout(record, TASK)
    record = with_transcripts(record, layout)
    given = {name: record[key] for name, key in layout.fields.items()}
    _refuse_chat(record, layout)
    prompt = as_text(given.get("prompt"), "prompt") or ""
    attacher = attacher or Attacher()
    turns = _turns(given.get("turns"), record, layout, attacher)
    shards, attachments = _shards(given, record, layout, attacher, turns=bool(turns))
    if own := attacher.named(given):  # They come with the first message.
        if turns:
            turns = (replace(turns[0], attachments=own + turns[0].attachments), *turns[1:])
        else:
            attachments = (own + (attachments[0] if attachments else ()), *attachments[1:])
    if turns and (prompt or shards):
        raise InputError(
            "A task has either turns, or a prompt and shards. Remove one or the other."
        )
    if not (turns or prompt or shards or attachments):
        raise InputError(_nothing_to_say(record, layout))
    shards = shards or tuple(islice(split_sentences(prompt), MAX_SHARDS + 1))
    shards = shards or ("",) * len(attachments[:1])
    _check_attachments(attachments, turns)
    _check_count(max(len(shards), len(turns)))
    scorer = as_text(given.get("scorer"), "scorer")
    choices = _either(_choices(given.get("choices")), record, layout, "choice")
    task = Task(
        id=as_text(given.get("id"), "id") or "",
        prompt=prompt or "\n".join(filter(None, shards)),
        shards=shards,
        answer=_answer(given.get("answer"), scorer, choices),
        scorer=scorer,
        system=as_text(given.get("system"), "system"),
        choices=choices,
        turns=turns,
        decoys=_decoys(given, len(shards), attacher),
        cluster=as_text(given.get("cluster"), "cluster"),
        meta=_meta(given.get("meta"), record, layout),
        attachments=attachments and attachments + ((),) * (len(shards) - len(attachments)),
    )
    try:
        msgspec.json.encode(task)
    except UnicodeEncodeError as error:
        raise InputError("The text holds half a character (a surrogate). Remove it.") from error
    return _check_last_turn(task) if turns else task


def _check_count(parts: int) -> None:
    if parts > MAX_SHARDS:
        raise InputError(
            f"A task may have {MAX_SHARDS:,} shards, sentences or turns. "
            "Give shards or turns that are fewer and longer."
        )


def _layout(record: Mapping[str, Json], names: Names) -> Layout:
    keys = tuple(record)
    for key in keys:
        if not isinstance(key, str):
            raise InputError(f"Field names must be text, and {key!r} is not. Rename it.")
    return names.layout(keys)


def _refuse_chat(record: Mapping[str, Json], layout: Layout) -> None:
    said = [layout.fields[name] for name in ("prompt", "shards", "turns") if name in layout.fields]
    for key in said or ([] if layout.series else layout.unknown):
        value = record[key]
        if isinstance(value, list) and value and isinstance(value[0], dict) and "role" in value[0]:
            raise InputError(
                f"{key!r} holds chat messages. List only the texts of the user's messages, as "
                "'shards' or 'turns', and give any system message as 'system'. If these are logs "
                "to replay, first run: manyturn import"
            )


def _answer(value: Json, scorer: str | None, choices: tuple[str, ...]) -> Json:
    answer = as_answer(value)
    if not isinstance(answer, str):
        return answer
    if choices and not scorer and answer not in choices and answer in _positions(choices):
        raise InputError(
            f"The answer {answer} is not among the choices, and may count them from 0 or from 1. "
            "Give the text of the right choice, or name the scorer."
        )
    is_numeric = (scorer or "number").lower().startswith("number")
    if is_numeric and (final := _WORKED_SOLUTION.search(answer)):  # as GSM8K writes them
        return final[1]
    return answer


def _positions(choices: tuple[str, ...]) -> set[str]:
    return {str(position) for position in range(len(choices) + 1)}


def _nothing_to_say(record: Mapping[str, Json], layout: Layout) -> str:
    if layout.fields.keys() & {"prompt", "shards", "turns"} or layout.series:
        return "This task has no prompt, shards or turns. Fill one in, or remove the task."
    for key, value in record.items():
        if isinstance(value, list) and value and isinstance(value[0], dict) and layout.fields:
            return (
                f"This record has no prompt, shards or turns. If {key!r} lists the tasks, "
                f"move {next(iter(layout.fields.values()))!r} into each of them."
            )
    found = ", ".join(map(excerpt, list(record)[:8])) or "nothing"
    return (
        f"A task needs a prompt, shards or turns, but this has only {found}. "
        "Name a field, or a column in the header row, 'prompt'; or for one message a column, "
        "'shard_1', 'shard_2' and so on."
    )


def _texts(value: Json, name: str) -> tuple[str, ...]:
    return tuple(filter(None, [as_text(item, f"Each of {name}") for item in as_list(value, name)]))


def _shards(
    given: Mapping[str, Json],
    record: Mapping[str, Json],
    layout: Layout,
    attacher: Attacher,
    *,
    turns: bool,
) -> tuple[tuple[str, ...], tuple[tuple[Part, ...], ...]]:
    """The shards, and what is attached to each. One with an attachment needs no words."""
    listed = as_list(given.get("shards"), "shards")
    _check_count(len(listed))
    keys = layout.series.get("shard", {})
    texts = {number: as_text(record[key], key) for number, key in keys.items()}
    media: dict[int, tuple[Part, ...]] = {}
    for number, item in enumerate(listed, 1):
        is_record = isinstance(item, Mapping) and any(SHARD.meaning(str(key)) for key in item)
        entry = _entry(item, SHARD, "shard") if is_record else {"text": item}
        text, media[number] = as_text(entry.get("text"), "Each of shards"), attacher.named(entry)
        if text and any(as_text(record[key], key) for key in keys.values()):
            raise InputError(
                f"Both shards and {keys[min(keys)]!r} are given. Remove one or the other."
            )
        texts[number] = text or texts.get(number)
    for number, parts in enumerate(as_list(given.get("attachments"), "attachments"), 1):
        media[number] = media.get(number, ()) + attacher.written(parts)
    for kind in () if turns and "turn" in layout.series else KINDS:
        for number, key in layout.series.get(kind, {}).items():
            media[number] = media.get(number, ()) + attacher.named({kind: record[key]})
    media = {number: parts for number, parts in media.items() if parts}
    if media and turns:
        raise InputError("A task with turns has its attachments in them. Move each into its turn.")
    if media and not (listed or any(texts.values())) and as_text(given.get("prompt"), "prompt"):
        return (), (sum((media[number] for number in sorted(media)), ()),)
    numbers = sorted({number for number, text in texts.items() if text} | media.keys())
    attached = tuple(media.get(number, ()) for number in numbers) if media else ()
    return tuple(texts.get(number) or "" for number in numbers), attached


def _check_attachments(
    attachments: tuple[tuple[Part, ...], ...], turns: tuple[ScriptTurn, ...]
) -> None:
    if sum(map(len, (*attachments, *(turn.attachments for turn in turns)))) > MAX_PER_TASK:
        raise InputError(f"A task may have {MAX_PER_TASK:,} attachments. Remove some.")


def _either(
    listed: tuple[str, ...], record: Mapping[str, Json], layout: Layout, name: str
) -> tuple[str, ...]:
    """A list that is given whole, or as numbered columns."""
    if name not in layout.series:
        return listed
    keys = sorted(layout.series[name].items())
    texts = [as_text(record[key], key) for _, key in keys]
    numbered = tuple(filter(None, texts))
    if name == "choice" and None in texts[: len(numbered)]:
        raise InputError(
            f"{keys[texts.index(None)][1]!r} is blank, which would shift the letters of the "
            "choices after it. Fill it in, or move them up."
        )
    if listed and numbered:
        raise InputError(f"Both {name}s and {keys[0][1]!r} are given. Remove one or the other.")
    return listed or numbered


def _choices(value: Json) -> tuple[str, ...]:
    if isinstance(value, Written):
        value = value.text
    if isinstance(value, str) and not re.match(r"""\s*\[\s*(["']|[^|]*\Z)""", value):
        if value.strip() and "|" not in value:
            raise InputError(f"choices holds only {excerpt(value)}. Separate choices with |.")
        value = value.split("|")
    return _texts(value, "choices")


def _entry(value: Json, names: Names, what: str) -> dict[str, Json]:
    """The fields of a turn or a decoy, which has no `meta` for unknown ones."""
    record = as_mapping(value, f"A {what}")
    layout = _layout(record, names)
    for key in layout.unknown:
        raise InputError(f"A {what} has no field {excerpt(key)}. {suggest(key, names.fields)}")
    return {name: record[key] for name, key in layout.fields.items()}


def _turns(
    value: Json, record: Mapping[str, Json], layout: Layout, attacher: Attacher
) -> tuple[ScriptTurn, ...]:
    entries = as_list(value, "turns")
    _check_count(len(entries))
    if "turn" in layout.series:
        rows: dict[int, dict[str, Json]] = {}
        for name, field in (("turn", "user"), ("answer", "answer"), ("scorer", "scorer")):
            for number, key in layout.series.get(name, {}).items():
                if as_answer(record[key]) is not None:
                    rows.setdefault(number, {})[field] = record[key]
        for kind in KINDS if rows else ():
            for number, key in layout.series.get(kind, {}).items():
                if attacher.named({kind: record[key]}):
                    rows.setdefault(number, {})[kind] = record[key]
        if entries and rows:
            raise InputError("Both turns and numbered turns are given. Remove one or the other.")
        entries = entries or [rows[number] for number in sorted(rows)]
    return tuple(_turn(entry, number, attacher) for number, entry in enumerate(entries, 1))


def _turn(entry: Json, number: int, attacher: Attacher) -> ScriptTurn:
    is_record = isinstance(entry, Mapping | ScriptTurn)
    given = _entry(entry, TURN, "turn") if is_record else {"user": entry}
    user = as_text(given.get("user"), f"Turn {number}") or ""
    attachments = attacher.named(given) + attacher.written(given.get("attachments"))
    if not (user or attachments):
        raise InputError(f"Turn {number} has no user message. Add one, or remove the turn.")
    return ScriptTurn(
        user,
        as_answer(given.get("answer")),
        as_text(given.get("scorer"), "scorer"),
        _choices(given.get("choices")),
        as_text(given.get("assistant"), "assistant"),
        as_text(given.get("metric"), "metric"),
        as_json(as_mapping(given["meta"], "meta")) if given.get("meta") else {},
        attachments,
    )


def _check_last_turn(task: Task) -> Task:
    """A script's own answer and choices are those of its last turn."""
    last = task.turns[-1]
    if task.answer is not None:
        if last.answer is not None:
            raise InputError("Both the task and its last turn have an answer. Remove one.")
        last = replace(last, answer=task.answer)
    if task.choices:
        if last.choices:
            raise InputError("Both the task and its last turn have choices. Remove one.")
        last = replace(last, choices=task.choices)
    return replace(task, answer=None, choices=(), turns=(*task.turns[:-1], last))


def _decoys(given: Mapping[str, Json], shards: int, attacher: Attacher) -> tuple[Decoy, ...]:
    entries = as_list(given.get("decoys"), "decoys")
    columns = {name.removeprefix("decoy_"): given[name] for name in _DECOY_COLUMNS if name in given}
    if any(as_answer(value) is not None for value in columns.values()):
        nested = len(columns) == 1 and isinstance(columns.get("decoy"), Mapping)
        entries.append(columns["decoy"] if nested else columns)
    if entries and not shards:
        raise InputError("A task with turns cannot have decoys. Write them into its turns.")
    return tuple(_decoy(_entry(entry, DECOY, "decoy"), shards, attacher) for entry in entries)


def _decoy(given: Mapping[str, Json], shards: int, attacher: Attacher) -> Decoy:
    text, answer = as_text(given.get("text"), "A decoy"), as_answer(given.get("answer"))
    if not text or answer is None:
        raise InputError(
            "A decoy needs its text, and the answer that would be right if it held. "
            f"Add the {'answer' if text else 'text'}."
        )
    replaces = None
    if written := as_text(given.get("replaces"), "replaces"):
        replaces = whole_number(written) or 0
        if not 1 <= replaces <= shards:
            raise InputError(
                f"A decoy replaces shard {excerpt(written)}. Give a number from 1 to {shards}."
            )
    attachments = attacher.named(given) + attacher.written(given.get("attachments"))
    return Decoy(text, answer, replaces, as_text(given.get("undo"), "undo"), attachments)


def _meta(value: Json, record: Mapping[str, Json], layout: Layout) -> dict[str, Json]:
    meta: dict[str, Json] = {} if value is None else as_json(as_mapping(value, "meta"))
    keys = layout.unknown
    if layout.series and "turn" not in layout.series:
        keys = keys + [
            key for name in ("answer", "scorer") for key in layout.series.get(name, {}).values()
        ]
    for key in keys:
        extra = as_answer(record[key])
        if extra is not None and meta.setdefault(key.strip(), extra) != extra:
            raise InputError(f"{key!r} is given both inside meta and beside it. Remove one.")
    return meta
