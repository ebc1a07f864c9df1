"""Games of seeking information and of planning."""

from collections.abc import Callable
from typing import Any

from manyturn.envs.games import gem, guess_number, hidden_rule, negotiate, sokoban, twenty_questions
from manyturn.envs.games.game import Game

_SOLITARY: tuple[Game[Any], ...] = (
    guess_number.GAME,
    twenty_questions.GAME,
    hidden_rule.GAME,
    sokoban.GAME,
)

TASKS: dict[str, Callable[..., Any]] = {
    **{game.name: game.tasks() for game in (*_SOLITARY, negotiate.GAME)},
    "gem": gem.tasks,
}
PROTOCOLS: dict[str, Callable[..., Any]] = {
    **{game.name: game.protocol() for game in _SOLITARY},
    "negotiate": negotiate.Negotiation,
    "gem": gem.GemEnv,
}
TOOLS: dict[str, Callable[..., Any]] = {}
