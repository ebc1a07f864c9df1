"""`manyturn serve`."""

from pathlib import Path

from manyturn.cli.output import Exit, notify
from manyturn.core.errors import InputError


def serve(
    *,
    model: str,
    context: str | None = None,
    host: str = "127.0.0.1",
    port: int = 8800,
    allow_no_key: bool = False,
    record: Path | None = None,
    record_sample: float | None = None,
    record_days: float | None = None,
    redact: bool = False,
    redact_pattern: list[str] | None = None,
) -> Exit:
    """Put a context strategy in front of a model, for OpenAI's and Anthropic's clients.

    Prints the base URL once it listens. If MANYTURN_API_KEY is set, clients must send it.

    Args:
        model: Such as openai:gpt-4o-mini, openai:NAME@URL, hf:NAME or py:app.py:chat.
        context: The strategy; none forwards requests as they are. See: manyturn list contexts
        host: The address to listen on. Any but a loopback one needs MANYTURN_API_KEY.
        port: 0 takes any free port.
        allow_no_key: Listen on any address without MANYTURN_API_KEY.
        record: A run in which to keep the conversations.
        record_sample: Record only this share of the conversations, such as 0.1.
        record_days: Erase a recorded conversation this many days after its last turn.
        redact: Keep e-mail addresses, phone and card numbers and keys out of the recording.
        redact_pattern: A regular expression to redact as well. Implies --redact. Repeatable.
    """
    from manyturn.cli.loop import run_loop
    from manyturn.context import DEFAULT
    from manyturn.core.text import printable
    from manyturn.runs.redaction import Redactor
    from manyturn.serve.recorder import Recording
    from manyturn.serve.server import listening, serve_until_signal

    redactor = Redactor(redact_pattern or ()) if redact or redact_pattern else None
    recording = None
    if record:
        sample = 1.0 if record_sample is None else record_sample
        recording = Recording(record, sample, record_days, redactor)
    elif redactor or (record_sample, record_days) != (None, None):
        raise InputError("Sampling, erasing and redacting apply to a recording. Add --record RUN.")
    context = DEFAULT if context is None else context

    def on_start(url: str) -> None:
        print(printable(f"Serving {model} with context {context} at {url}/v1"), flush=True)

    def on_stop(in_flight: int) -> None:
        if in_flight:
            notify(f"Stopping after the requests in flight ({in_flight:,}). Ctrl-C stops at once.")

    starting = listening(
        model, context, host=host, port=port, allow_no_key=allow_no_key, recording=recording
    )
    if cut_off := run_loop(serve_until_signal(starting, on_start, on_stop), [model, context]):
        notify(f"Stopped, cutting off the requests in flight ({cut_off:,}).")
    return Exit.INCOMPLETE if cut_off else Exit.DONE
