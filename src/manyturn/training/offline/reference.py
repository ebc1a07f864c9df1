"""The starting model's log-probabilities, read once from the policy before it has learnt.

So no second model is loaded. They are stored as replies are, and a job that resumes reads them.
"""

from array import array
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from manyturn.core.calls import Call, Reply, Tokens
from manyturn.core.hashing import digest
from manyturn.core.messages import Message
from manyturn.runs.store import Store, open_store
from manyturn.training.model.policy import Policy
from manyturn.training.offline.examples import Example, Side
from manyturn.training.packing import Row
from manyturn.training.scaling.team import Team

REFERENCE = "reference.db"


async def read_reference(
    batches: Sequence[Sequence[Example]],
    policy: Policy,
    folder: Path,
    team: Team,
    tick: Callable[[int], None],
) -> None:
    """Give each side its `reference`. Each process takes a batch at a time, and the first saves."""
    model = digest(await policy.run(policy.version), await policy.run(policy.dtype))
    with ExitStack() as stack:
        store = stack.enter_context(open_store(folder / REFERENCE)) if team.leads else None
        for first in range(0, len(batches), team.size):
            sides = list(map(_sides, batches[first : first + team.size]))
            keyed = [(digest(model, each), each) for each in map(rows_of, sides)]
            rows = dict(keyed)
            known = dict(team.gather(_stored(store, list(rows)) if store else []))
            missing = team.share([key for key in rows if key not in known])
            fresh = dict(team.gather([(key, await logprobs(policy, rows[key])) for key in missing]))
            if store and fresh:
                store.save_replies({key: _as_reply(values) for key, values in fresh.items()})
            for batch, (key, _) in zip(sides, keyed, strict=True):
                values = iter((known | fresh)[key])
                for side in batch:
                    side.reference = array("f", islice(values, len(side.token_weights())))
            tick(first + len(sides))


def rows_of(sides: Sequence[Side]) -> list[Row]:
    return [row for side in sides for _, row in side.rows()]


async def logprobs(policy: Policy, rows: Sequence[Row]) -> tuple[float, ...]:
    """Of all the targets, in order."""
    return tuple(value for row in await policy.run(policy.logprobs, rows) for value in row)


def _sides(batch: Sequence[Example]) -> list[Side]:
    return [side for each in batch for side in (*each.sides, each.mismatched) if side]


def _stored(store: Store, keys: Sequence[str]) -> list[tuple[str, tuple[float, ...]]]:
    return [
        (key, tokens.logprobs)
        for key in keys
        if (reply := store.find_reply(key)) and (tokens := reply.calls[0].tokens)
    ]


def _as_reply(values: tuple[float, ...]) -> Reply:
    nothing = Message("assistant")
    return Reply(nothing, (Call((), nothing, tokens=Tokens(logprobs=values)),))
