"""Push boxes onto goals."""

import re
from collections.abc import Iterator
from itertools import product
from random import Random
from typing import TypeAlias

from msgspec.structs import replace

from manyturn.envs.games.game import Game, Outcome, State
from manyturn.envs.games.reading import one_move, words_among
from manyturn.envs.generating import Level

Cell: TypeAlias = tuple[int, int]

_DIRECTIONS = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
_NOT_A_DIRECTION = re.compile(
    r"(?:all|['’]s|['’]re| are) right|right now|(?:moves|turns) left|\b(?:line|end|set)s? up"
)
_ASK = "Reply with one move: up, down, left or right."
# The floor's side, inner walls, boxes, the most moves that a solution needs, and turns.
_LEVELS = {"easy": (4, 2, 1, 4, 10), "medium": (5, 4, 2, 14, 24), "hard": (6, 8, 3, 28, 40)}
_BEAM = 4


class Room(State, frozen=True):
    """A square floor inside a wall. Cells are (row, column) from 0, and are kept sorted."""

    side: int
    walls: tuple[Cell, ...]
    goals: tuple[Cell, ...]
    boxes: tuple[Cell, ...]
    player: Cell


def draw(rng: Random, level: Level) -> Room | None:
    """Play backwards from a solved room, so that the way back is a solution."""
    side, walls, boxes, moves, turns = _LEVELS[level]
    player, *cells = rng.sample(list(product(range(side), range(side))), 1 + walls + boxes)
    goals = tuple(sorted(cells[:boxes]))
    best = Room(turns, side, tuple(sorted(cells[boxes:])), goals, goals, player)
    beam, seen = [best], {best}
    for _ in range(moves):
        earlier = dict.fromkeys(room for later in beam for room in _before(later))
        beam = [room for room in earlier if room not in seen]
        beam = sorted(beam, key=lambda room: rng.random() - box_distance(room))[:_BEAM]
        seen.update(beam)
        best = max([*beam[:1], best], key=box_distance)
    return None if set(best.boxes) & set(goals) else best


def _before(room: Room) -> Iterator[Room]:
    """The rooms from which one move leads to this one."""
    for direction in _DIRECTIONS.values():
        origin, ahead = _next(room.player, direction, -1), _next(room.player, direction)
        if _is_free(room, origin):
            yield replace(room, player=origin)
            if ahead in room.boxes:
                yield replace(room, player=origin, boxes=_shifted(room, ahead, room.player))


def explain(room: Room) -> str:
    return (
        "Push every box onto a goal. P is you, B a box, G a goal and # a wall; * is a box on a "
        "goal and + is you on one. You push a box by walking into it, and cannot pull. "
        f"You have {room.turns} moves.\n{_picture(room)}\n{_ASK}"
    )


def play(room: Room, text: str) -> Outcome[Room]:
    word = one_move(text, lambda said: words_among(_NOT_A_DIRECTION.sub(" ", said), _DIRECTIONS))
    if word is None:
        return Outcome(room, f"That is not one move.\n{_picture(room)}\n{_ASK}", valid=False)
    cell, beyond = (_next(room.player, _DIRECTIONS[word], steps) for steps in (1, 2))
    if not _is_free(room, beyond if cell in room.boxes else cell):
        said = f"That way is blocked.\n{_picture(room)}\n{_ASK}"
        return Outcome(room, said, valid=False, blocked=True)
    room = replace(room, player=cell, boxes=_shifted(room, cell, beyond))
    if room.boxes == room.goals:
        return Outcome(room, score=1.0)
    return Outcome(room, f"{_picture(room)}\n{_ASK}")


def box_distance(room: Room) -> float:
    """The steps from each box to its nearest goal, walls aside."""
    return sum(min(abs(y - b) + abs(x - a) for b, a in room.goals) for y, x in room.boxes)


def _next(cell: Cell, direction: Cell, steps: int = 1) -> Cell:
    return cell[0] + steps * direction[0], cell[1] + steps * direction[1]


def _is_free(room: Room, cell: Cell) -> bool:
    inside = 0 <= cell[0] < room.side and 0 <= cell[1] < room.side
    return inside and cell not in room.walls and cell not in room.boxes


def _shifted(room: Room, origin: Cell, target: Cell) -> tuple[Cell, ...]:
    return tuple(sorted(target if box == origin else box for box in room.boxes))


def _picture(room: Room) -> str:
    def sign(cell: Cell) -> str:
        on_goal = cell in room.goals
        if cell == room.player:
            return "P+"[on_goal]
        if cell in room.boxes:
            return "B*"[on_goal]
        return ".G"[on_goal] if _is_free(room, cell) else "#"

    span = range(-1, room.side + 1)
    # Spaces keep each cell a token of its own.
    return "\n".join(" ".join(sign((row, column)) for column in span) for row in span)


GAME = Game(
    "sokoban",
    "Game: push every box onto a goal, one move a turn.",
    Room,
    draw,
    explain,
    play,
    box_distance,
)
