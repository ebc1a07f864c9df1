"""Public benchmarks. Each reads its makers' own files and returns tasks."""

from manyturn.suites.bfcl import bfcl
from manyturn.suites.ifeval import ifeval
from manyturn.suites.lost_in_conversation import lost_in_conversation
from manyturn.suites.tau2 import tau2

SUITES = {
    "lost-in-conversation": lost_in_conversation,
    "ifeval": ifeval,
    "bfcl": bfcl,
    "tau2": tau2,
}
