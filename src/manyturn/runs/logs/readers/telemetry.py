"""OpenTelemetry's spans and log records, from OTLP JSON or as the SDK prints them."""

from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct

from manyturn.core.messages import Json
from manyturn.runs.logs.fields import Fields, as_number, spelled

_BATCHES = spelled("resource_spans resource_logs batches")
_SCOPES = spelled("scope_spans scope_logs instrumentation_library_spans")
_RECORDS = spelled("spans log_records")
_ATTRIBUTES, _EVENTS, _BODY = spelled("attributes"), spelled("events"), spelled("body")
_TRACE, _SPAN = spelled("trace_id"), spelled("span_id")
_CONTEXT, _NAME, _EVENT_NAME = (
    spelled("context span_context"),
    spelled("name"),
    spelled("event_name"),
)
_START = spelled(
    "start_time_unix_nano start_time time_unix_nano timestamp observed_time_unix_nano "
    "observed_timestamp"
)
_END, _METRICS = spelled("end_time_unix_nano end_time"), spelled("resource_metrics")


class Signal(Struct, omit_defaults=True):
    """A span; or an event, whether it came inside its span or as a log record."""

    trace: str
    span: str
    attributes: dict[str, Json]
    place: str
    start_s: float = 0.0
    end_s: float = 0.0
    event: str = ""
    body: Json = None


def fits(fields: Fields) -> bool:
    has_ids = fields.lists(_TRACE + _CONTEXT)
    return fields.lists(_BATCHES + _METRICS) or (has_ids and fields.lists(_ATTRIBUTES))


def signals(fields: Fields, place: str) -> Iterator[Signal]:
    if not fields.lists(_BATCHES + _METRICS):
        yield from _of_record(fields, place)
    for batch in fields.get(_BATCHES) or ():
        for scope in Fields(batch).get(_SCOPES) or ():
            for record in Fields(scope).get(_RECORDS) or ():
                yield from _of_record(Fields(record), place)


def _of_record(fields: Fields, place: str) -> Iterator[Signal]:
    ids = Fields(context) if isinstance(context := fields.get(_CONTEXT), dict) else fields
    trace, span = (str(ids.get(each) or "").lower().removeprefix("0x") for each in (_TRACE, _SPAN))
    attributes = _attributes(fields.get(_ATTRIBUTES))
    event = str(fields.get(_EVENT_NAME) or attributes.pop("event.name", ""))
    start_s, end_s = _seconds(fields, _START), _seconds(fields, _END)
    yield Signal(trace, span, attributes, place, start_s, end_s, event, _value(fields.get(_BODY)))
    for inner in map(Fields, fields.get(_EVENTS) or ()):
        own = _attributes(inner.get(_ATTRIBUTES))
        yield Signal(trace, span, own, place, start_s, event=str(inner.get(_NAME)))


def _attributes(written: Json) -> dict[str, Json]:
    if isinstance(written, list):
        return {each["key"]: _value(each.get("value")) for each in written}
    return dict(written or {})


def _value(written: Json) -> Json:
    """OTLP wraps each value in an object that names its type."""
    if isinstance(written, dict) and len(written) == 1:
        ((kind, value),) = written.items()
        match kind.replace("_", "").lower():
            case "stringvalue" | "boolvalue" | "doublevalue" | "bytesvalue":
                return value
            case "intvalue":
                return int(value)
            case "arrayvalue":
                return list(map(_value, value.get("values", ())))
            case "kvlistvalue":
                return _attributes(value.get("values"))
    return None if written == {} else written


def _seconds(fields: Fields, names: tuple[str, ...]) -> float:
    """A log record without a time of its own has 0 there, and the time when it was seen."""
    for written in filter(None, (fields.get((name,)) for name in names)):
        if (nanoseconds := as_number(written)) is None:
            return datetime.fromisoformat(written).timestamp()
        if nanoseconds:
            return nanoseconds / 1e9
    return 0.0
