"""Files of logs as episodes. All is read and checked before the first episode is given."""

import contextlib
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from msgspec.structs import replace

from manyturn.core.episodes import Episode
from manyturn.core.errors import InputError
from manyturn.core.messages import Json
from manyturn.models.http.wire import MALFORMED
from manyturn.runs.database import is_run
from manyturn.runs.export import episode_from, episode_record
from manyturn.runs.logs.conversation import REWARD, Conversation
from manyturn.runs.logs.detecting import READERS, check_format, detect, is_total, records
from manyturn.runs.logs.fields import Fields
from manyturn.runs.logs.messages import MAX_MESSAGES, TOO_MANY, in_words
from manyturn.runs.logs.readers import openai, otel, table, timed
from manyturn.runs.logs.speakers import Speakers
from manyturn.runs.logs.spool import Spool
from manyturn.runs.reader import read_episodes
from manyturn.tasks.formats.stream import stream_files
from manyturn.tasks.formats.values import Hints, Item, excerpt

log = logging.getLogger("manyturn")

_CHATGPT_FILES = re.compile(r"conversations(-\d+)?\.json")
_SUFFIXES = re.compile(r"(\.(json|jsonl|ndjson|csv|tsv|parquet|gz|log|txt))+\Z", re.IGNORECASE)
_HINTS = Hints(known=table.is_column, optional=lambda name: not table.is_column(name))


def refuse(fault: str) -> None:
    raise InputError(fault)


@dataclass(slots=True)
class _File:
    name: str
    number: int
    has_whole_records: bool = False
    rewards_are_scores: bool = True
    has_odd_rewards: bool = False
    has_odd_times: bool = False
    rows: table.Table | None = None


@contextlib.contextmanager
def open_logs(
    paths: Sequence[Path],
    *,
    format: str | None = None,
    on_bad: Callable[[str], None] = refuse,
    on_read: Callable[[int], None] = lambda count: None,
    bare_replies: bool = False,
    user_channel: int = 1,
    assistants: Sequence[str] = (),
) -> Iterator["Logs"]:
    """`on_bad` hears of each bad record, which is skipped if it returns.

    `bare_replies` lets in replies that come without their questions. `assistants` are the
    names under which the assistant speaks.
    """
    with contextlib.ExitStack() as stack:
        format = format and check_format(format)
        logs = Logs(stack, format, on_bad, on_read, bare_replies, Speakers(assistants))
        logs.read(paths, user_channel)
        yield logs


class Logs:
    """Checked conversations, which wait on disk."""

    def __init__(
        self,
        stack: contextlib.ExitStack,
        format: str | None,
        on_bad: Callable[[str], None],
        on_read: Callable[[int], None],
        bare_replies: bool,
        speakers: Speakers,
    ) -> None:
        self.formats: Counter[str] = Counter()
        """How many conversations came in each."""
        self._stack, self._format, self._on_bad, self._on_read = stack, format, on_bad, on_read
        self._spool = stack.enter_context(contextlib.closing(Spool(Conversation)))
        self._spans = stack.enter_context(contextlib.closing(otel.Spans()))
        self._files: list[_File] = []
        self._bare_replies, self._speakers = bare_replies, speakers

    def read(self, paths: Sequence[Path], user_channel: int) -> None:
        for path in paths:
            if is_run(path):
                lines = (episode_record(episode) for episode in read_episodes(path))
                whole = (Conversation((), exported=line, place=str(path)) for line in lines)
                self._keep(self._file(str(path)), "episodes", whole)
            elif timed.is_recording(path):
                self._read_recording(path, user_channel)
            else:
                for name, items in stream_files(path, _HINTS, _CHATGPT_FILES):
                    self._read_file(self._file(name), items)
        self._keep(self._file("spans"), "otel", self._spans.conversations(self._on_bad))
        if not self.formats:
            others = f" and {len(paths) - 1} more" if paths[1:] else ""
            raise InputError(f"{paths[0]}{others}: There is no conversation. Give a log with one.")
        self._speakers.check()

    def by_file(self) -> Iterator[Iterator[tuple[str, Episode]]]:
        """The episodes of each file, with where each was read."""
        return map(self._episodes, self._files)

    def _file(self, name: str) -> _File:
        self._files.append(_File(name, len(self._files)))
        return self._files[-1]

    def _read_recording(self, path: Path, user_channel: int) -> None:
        try:
            if self._format:
                raise InputError(f"This is a recording, not {self._format}. Leave out --format.")
            conversation = timed.read_recording(path, user_channel)
        except InputError as error:
            self._on_bad(f"{path}: {error}")
        else:
            self._keep(self._file(str(path)), "recording", [conversation])

    def _read_file(self, file: _File, items: Iterable[Item]) -> None:
        for outer in items:
            if is_total(outer):
                log.warning(f"{outer.place(file.name)}: This row holds totals, and is left out.")
                continue
            try:
                inner = list(records(outer))
            except MALFORMED as error:
                inner = [outer._replace(value=None, fault=in_words(error))]
            for item in inner:
                try:
                    format, found = self._read_record(file, item)
                except MALFORMED as error:
                    if file.rows and item.array in file.rows.arrays:
                        file.rows.spoil(item._replace(fault=in_words(error)))
                    else:
                        self._on_bad(f"{item.place(file.name)}: {in_words(error)}")
                else:
                    self._keep(file, format, found)
        if file.rows:
            self._keep(file, "table", file.rows.conversations(self._on_bad))
            file.rows.close()

    def _read_record(self, file: _File, item: Item) -> tuple[str, list[Conversation]]:
        """Rows and spans make no conversation until all of them are in."""
        if item.fault and not (item.cells and item.value):
            raise InputError(item.fault)
        fields, place = openai.opened(self._speakers.with_roles(item.value)), item.place(file.name)
        try:
            format = detect(fields, self._format)
        except InputError as error:
            raise InputError(item.fault or str(error)) from error
        if format == "table":
            if file.has_whole_records:
                raise InputError("This is one message, among whole conversations. Remove it.")
            file.rows = file.rows or self._stack.enter_context(
                contextlib.closing(table.Table(file.name))
            )
            file.rows.add(fields, item)
            return format, []
        if item.fault:
            raise InputError(item.fault)
        if format == "otel":
            self._spans.add(fields, place)
            return format, []
        file.has_whole_records = True
        return format, [replace(each, place=place) for each in READERS[format](fields)]

    def _keep(self, file: _File, format: str, conversations: Iterable[Conversation]) -> None:
        for each in conversations:
            if format == "replies" and not self._bare_replies and _lacks_questions(each):
                raise InputError(
                    f"{each.place}: This holds replies without their questions. Import it with "
                    "--tasks and the suite or file that has them."
                )
            if fault := _fault(each):
                self._on_bad(f"{each.place}: {fault}")
                continue
            _note_reward(file, each)
            self._spool.add(file.number, _timed(file, each))
            self.formats[format] += 1
            self._on_read(self.formats.total())

    def _episodes(self, file: _File) -> Iterator[tuple[str, Episode]]:
        stem = _SUFFIXES.sub("", PurePath(file.name).name).encode(errors="replace").decode()
        seen: Counter[int] = Counter()
        for each in self._spool.under(file.number):
            if each.exported:
                yield each.place, episode_from(each.exported)
                continue
            if each.reward is not None and not file.rewards_are_scores:
                kept: dict[str, Json] = {"reward": each.reward}
                each = replace(each, reward=None, fields=kept | each.fields)
            # Attempts that name no model are those of one model, for which the file is named.
            episode = (replace(each, model=each.model or stem) if each.task else each).episode()
            if each.trial is None and (each.task or not each.id):
                assert episode.task is not None
                key = hash((episode.task.id, each.model, each.protocol))
                episode = replace(episode, repeat=seen[key])
                seen[key] += 1
            yield each.place, episode


def _note_reward(file: _File, conversation: Conversation) -> None:
    """Among ratings from 1 to 5, a 1 is not full marks."""
    place, reward = conversation.place, conversation.reward
    if reward is None:
        if not file.has_odd_rewards and (odd := Fields(conversation.fields).get(REWARD)):
            file.has_odd_rewards = True
            log.warning(f"{place}: The reward {excerpt(odd)} is no number, and gives no score.")
    elif file.rewards_are_scores and not 0 <= reward <= 1:
        file.rewards_are_scores = False
        log.warning(
            f"{place}: {reward:g} is not a score from 0 to 1, so the rewards of this file are "
            "kept as fields, and none becomes a score."
        )


def _timed(file: _File, conversation: Conversation) -> Conversation:
    conversation, fault = timed.with_times(conversation)
    if fault and not file.has_odd_times:
        file.has_odd_times = True
        log.warning(
            f"{conversation.place}: {fault}, so its conversation gets no turn-taking figures."
        )
    return conversation


def _lacks_questions(conversation: Conversation) -> bool:
    return all(message.role != "user" for message in conversation.messages)


def _fault(conversation: Conversation) -> str:
    if len(conversation.messages) > MAX_MESSAGES:
        return TOO_MANY
    if conversation.messages or conversation.exported or conversation.ending.kind == "error":
        return ""
    return "This conversation has no messages. Remove it."
