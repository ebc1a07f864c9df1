"""`manyturn view`."""

import contextlib
from pathlib import Path

from manyturn.cli.output import Exit
from manyturn.core.errors import InputError


def view(*runs: Path, port: int | None = None) -> Exit:
    """Browse runs and training folders in a web page, also while they are being written.

    Prints the address once it listens, on this machine only. Ctrl-C stops it.

    Args:
        runs: Files that eval, import or serve made, and folders that train made.
        port: By default the first free one from 8801. 0 takes any.
    """
    import asyncio
    import signal

    from manyturn.viewer.server import listening
    from manyturn.viewer.sources import open_sources

    if not runs:
        raise InputError("Name a run or a training folder, as in: manyturn view run.db")
    sources = open_sources(runs)

    async def serve() -> None:
        stopped = asyncio.Event()
        with contextlib.suppress(NotImplementedError):  # Windows has only Ctrl-C.
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
        async with listening(sources, port) as url:
            print(f"Showing {', '.join(each.name for each in sources)} at {url}", flush=True)
            await stopped.wait()

    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(serve())
    return Exit.DONE
