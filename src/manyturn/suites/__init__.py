"""Public benchmarks. Each reads its makers' own files and returns tasks."""

from manyturn.suites.lost_in_conversation import lost_in_conversation

SUITES = {"lost-in-conversation": lost_in_conversation}
