"""From a file to examples, with a count of all that is left out."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from manyturn.core.calls import Options
from manyturn.core.episodes import SUCCESS, Episode
from manyturn.core.errors import InputError
from manyturn.core.hashing import digest
from manyturn.models.local.chat import Chat
from manyturn.runs.logs.conversation import further_fields
from manyturn.runs.logs.fields import refuse_named_media
from manyturn.training.learning.loss import Loss
from manyturn.training.offline import sources
from manyturn.training.offline.examples import Example, Side
from manyturn.training.offline.replies import Target, targets
from manyturn.training.offline.sources import Excerpt
from manyturn.training.offline.user_side import as_the_user
from manyturn.training.packing import Row
from manyturn.training.playing.filters import Filters
from manyturn.training.recipe import Recipe
from manyturn.training.samples import Sample
from manyturn.training.text_only import refuse_media_in_episode


class _LeftOutError(Exception):
    """An example cannot be used. The text follows a count: "3 in error"."""


class Reader:
    """Reads one file for one loss."""

    def __init__(self, recipe: Recipe, loss: Loss, chat: Chat, window: int) -> None:
        self._recipe, self._loss, self._chat, self._filters = recipe, loss, chat, Filters(recipe)
        self._is_labelled = "labels" in loss.wants
        self.label_weights = loss.label_weights
        self.max_length = min(recipe.examples.max_length or window, window)
        self.left_out, self.masked = Counter[str](), Counter[str]()
        """Examples, and single replies, by the reason."""
        self.retokenised = self.imperfect = 0

    def read(self, path: Path) -> Iterator[tuple[Episode, Example | None]]:
        """Each unit's first episode, and its example unless it was left out."""
        if self._loss.takes_pairs:
            units = sources.paired(path, segments=self._recipe.examples.turns == "segment")
        else:
            units = sources.single(path, labelled=self._is_labelled)
        for unit in units:
            episode, example = unit[0].episode, None
            try:
                for excerpt in unit:
                    refuse_media_in_episode(excerpt.episode)
                for fields in further_fields(episode):
                    refuse_named_media(fields)
                example = self._example(tuple(map(self._admitted, unit)))
            except _LeftOutError as reason:
                self.left_out[str(reason)] += 1
            except InputError as error:
                where = f", conversation {episode.task.id!r}" if episode.task else ""
                raise InputError(f"{path}{where}: {error}") from error
            yield episode, example

    def _admitted(self, excerpt: Excerpt) -> Excerpt:
        """With its label, if the loss takes one."""
        episode, least = excerpt.episode, self._recipe.examples.min_score
        if episode.status == "error":
            raise _LeftOutError("in error")
        if reason := self._filters.apply([Sample(episode, (), 0)])[0].left_out:
            raise _LeftOutError(f"that the filter {reason} drops")
        if self._is_labelled and excerpt.label:
            return excerpt
        if excerpt.label < 0:
            raise _LeftOutError("marked as worse or bad")
        if episode.score is None and (self._is_labelled or least):
            raise _LeftOutError("without a score")
        score = episode.score.value if episode.score else 1.0
        is_good = score >= (1.0 if least is None else least) * SUCCESS
        if self._is_labelled:
            return excerpt._replace(label=1.0 if is_good else -1.0)
        if least is not None and not is_good:
            raise _LeftOutError("below examples.min_score")
        self.imperfect += not is_good
        if self._recipe.examples.side == "user":
            episode = as_the_user(episode)
            return Excerpt(episode, range(len(episode.turns)))
        return excerpt._replace(label=0.0)

    def _example(self, unit: tuple[Excerpt, ...]) -> Example:
        # What went wrong in a worse episode is the very thing to learn from.
        found = [
            list(targets(self._recipe, each, self.masked, masks_faults=not self._is_labelled))
            for each in unit
        ]
        sides = tuple(map(self._side, unit, found))
        if len(sides) == 2 and sides[0].lines == sides[1].lines:
            raise _LeftOutError("whose sides are the same")
        content = digest(
            [each.label for each in unit],
            [[target._replace(tokens=None) for target in each] for each in found],
        )
        task = unit[0].episode.task
        return Example(task.id if task else content, task.cluster if task else None, content, sides)

    def _side(self, excerpt: Excerpt, found: list[Target]) -> Side:
        rows, weights = [], [0.0] * len(excerpt.turns)
        too_long = f"longer than {self.max_length:,} tokens (examples.max_length)"
        lost = 0
        for target in found:
            row = self._row(target)
            if len(row.ids) > self.max_length:
                lost += 1
            elif row.start < len(row.ids):
                rows.append((target.turn, row))
                weights[target.turn] = target.weight
        # Part of a conversation may be imitated, but its label is of the whole.
        if lost and (self._is_labelled or not rows):
            raise _LeftOutError(too_long)
        if not rows:
            raise _LeftOutError("with no reply to learn")
        self.masked.update([too_long] * lost)
        return Side.of(rows, weights, excerpt.label)

    def _row(self, target: Target) -> Row:
        options, sampled = Options(tools=target.tools), target.tokens
        try:
            prompt = tuple(self._chat.prompt(target.history, options)[0])
            # Only the same tokenizer and template give the same ids for a whole prompt.
            if sampled and sampled.ids and sampled.prompt_ids == prompt:
                return Row(prompt + sampled.ids, len(prompt))
            reply = self._chat.reply(target.reply, options, finished=target.finished)
        except InputError as error:
            cause = str(error).rpartition(". ")[0][:200]
            raise _LeftOutError(f"that the model cannot read ({cause})") from error
        self.retokenised += 1
        return Row((*prompt, *reply), len(prompt))
