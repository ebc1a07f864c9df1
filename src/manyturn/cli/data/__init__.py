"""`manyturn data`."""

from cyclopts import App

from manyturn.cli.data.lessons import lessons
from manyturn.cli.data.pairs import pairs
from manyturn.cli.data.select import select
from manyturn.cli.data.shard import shard
from manyturn.cli.data.synth import synth

data = App(name="data", help="Make tasks, conversations, pairs and lessons to learn from.")
for position, command in enumerate((shard, synth, select, pairs, lessons)):
    data.command(command, sort_key=position)  # type: ignore[call-overload]
