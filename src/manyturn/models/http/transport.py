"""Posting bytes to one endpoint, with retries and back-off. It knows no wire format."""

import asyncio
import math
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from itertools import count
from typing import TypeVar
from urllib.parse import urlsplit

import aiohttp

from manyturn.models.http.answer import NETWORK_ERRORS, Answer, network_failure
from manyturn.models.http.endpoint import Endpoint
from manyturn.models.http.failures import (
    AttemptError,
    Kind,
    UpstreamError,
    UpstreamFatalError,
    UpstreamModelError,
    UpstreamOverflowError,
    classify,
    requested_wait_s,
)
from manyturn.models.http.pool import Pool, close_pool, open_pool

FIRST_WAIT_S = 0.5
MAX_REQUESTED_WAIT_S = 120.0
_CONNECT_S = 30.0
_RATE_WINDOW_S = 65.0  # Providers count by the minute, so a shorter silence proves nothing.
_MAX_SHOWN_CHARS = 400
_ALWAYS_FATAL = (Kind.KEY, Kind.QUOTA, Kind.NOT_FOUND)
_WRONG_ADDRESS = (Kind.UNREACHABLE, Kind.NOT_CHAT)

T = TypeVar("T")
_jitter = random.Random().uniform


class Transport:
    """Usable from any number of event loops, one after another or at once."""

    def __init__(self, endpoint: Endpoint, *, timeout_s: float, retries: int) -> None:
        self.endpoint = endpoint
        self._proxy = endpoint.proxy()
        self._headers = {"content-type": "application/json", **endpoint.headers}
        self._timeout_s = timeout_s
        self._retries = retries
        self._timeout = aiohttp.ClientTimeout(timeout_s, connect=_CONNECT_S)
        self._last_success = -math.inf

    def beside(self, route: str, headers: Mapping[str, str] | None = None) -> "Transport":
        """A transport to another route of an OpenAI-style server, with the same key."""
        url = urlsplit(self.endpoint.url)
        path = f"{url.path.removesuffix('/chat/completions')}/{route}"
        endpoint = replace(self.endpoint, url=url._replace(path=path).geturl())
        endpoint = replace(endpoint, headers={**endpoint.headers, **(headers or {})})
        return Transport(endpoint, timeout_s=self._timeout_s, retries=self._retries)

    async def post(
        self,
        payload: bytes,
        read: Callable[[Answer], Awaitable[T]],
        committed: Callable[[], bool] = lambda: False,
    ) -> T:
        """Send JSON and return what `read` makes of a 2xx answer, or raise `UpstreamError`.

        `read` runs once an attempt, and fails it by raising `answer.failure(...)`. Nothing is
        tried again once `committed()` says that part of an answer has been passed on.
        """
        pool, deadline = await open_pool(self), time.monotonic() + self._timeout_s
        spent: Counter[Kind] | None = None  # Most calls never need one.
        for attempt in count():
            ticket = await pool.limiter.acquire()
            try:
                result = await self._attempt(pool, payload, read, self._headers)
                self._last_success = time.monotonic()
                pool.limiter.speed_up()
                return result
            except AttemptError as error:
                failure, now, spent = error, time.monotonic(), spent or Counter()
                if failure.kind is Kind.BUSY:
                    pool.limiter.slow_down(ticket)
                others_pass = now - pool.limiter.last_success < _RATE_WINDOW_S
                if failure.kind is Kind.BUSY and others_pass and now < deadline and self._retries:
                    # A refusal is instant, so only keeping its place a moment lowers our rate.
                    await asyncio.sleep(FIRST_WAIT_S / 10)
                else:
                    spent[failure.kind] += 1
            finally:
                pool.limiter.release()
            wrong_address = self._is_wrong_address(failure)
            wait_s = _wait_s(failure, attempt)
            worn_out = spent[failure.kind] > self._allowance(failure, wrong_address)
            if committed() or wait_s is None or worn_out or spent.total() > self._retries:
                break
            await asyncio.sleep(wait_s)
        raise self._explain(failure, wrong_address, attempt + 1)

    async def post_once(
        self,
        payload: bytes,
        read: Callable[[Answer], Awaitable[T]],
        headers: Mapping[str, str] | None = None,
    ) -> T:
        """Like `post`, for a caller who retries and backs off by itself: one attempt, at once."""
        sent = {**self._headers, **headers} if headers else self._headers
        try:
            return await self._attempt(await open_pool(self), payload, read, sent)
        except AttemptError as error:
            failure = error
        raise self._explain(failure, wrong_address=False, attempts=1)

    async def close(self) -> None:
        """Close the connections. A later call opens new ones."""
        await close_pool(self)

    async def _attempt(
        self,
        pool: Pool,
        payload: bytes,
        read: Callable[[Answer], Awaitable[T]],
        headers: Mapping[str, str],
    ) -> T:
        if pool.session.closed:
            raise AttemptError(Kind.REFUSED, "the model was closed during the call")
        started = time.monotonic()
        try:
            response = await pool.session.post(
                self.endpoint.url,
                data=payload,
                headers=headers,  # A session's own headers would reach a proxy too.
                proxy=self._proxy,
                allow_redirects=False,
                timeout=self._timeout,
            )
        except NETWORK_ERRORS as error:
            if isinstance(error, aiohttp.ConnectionTimeoutError) and pool.connector.has_connected:
                raise AttemptError(Kind.PASSING, "it accepts no more connections") from None
            if isinstance(error, TimeoutError) and not pool.connector.has_connected:
                raise AttemptError(Kind.UNREACHABLE, "no connection was made in time") from None
            raise network_failure(error) from None
        try:
            answer = Answer(response, started)
            if response.status < 300:
                return await read(answer)
            body = await answer.read()
            kind, reason = classify(response.status, body)
            if response.status < 400 and "location" in response.headers:
                reason = f"it redirects to {response.headers['location']}, which is not followed"
            raise answer.failure(kind, reason, body)
        finally:
            response.release()  # Closes the connection if the body was not read to its end.

    def _is_wrong_address(self, failure: AttemptError) -> bool:
        """An address that has worked is having an outage, which is not the user's mistake."""
        return failure.kind in _WRONG_ADDRESS and self._last_success == -math.inf

    def _allowance(self, failure: AttemptError, wrong_address: bool) -> int:
        """How many retries a failure like this one is worth."""
        advice = failure.headers.get("x-should-retry")
        if failure.kind is Kind.OVERFLOW or failure.kind in _ALWAYS_FATAL or advice == "false":
            return 0
        if failure.kind is Kind.REFUSED and advice != "true":
            return 0
        if wrong_address or failure.kind is Kind.TIMEOUT:
            return min(1, self._retries)
        return self._retries

    def _explain(self, failure: AttemptError, wrong_address: bool, attempts: int) -> UpstreamError:
        redact = self.endpoint.redact
        reason = redact(failure.reason)
        printable = "".join(char if char.isprintable() else " " for char in reason)
        shown = " ".join(printable.split())[:_MAX_SHOWN_CHARS].rstrip(".") or "no reason given"
        outcome = f"answered {failure.status}" if (failure.status or 0) >= 300 else "failed"
        times = f" (tried {attempts} times)" if attempts > 1 else ""
        text = f"{self.endpoint.url} {outcome}: {shown}{times}. {self._remedy(failure)}".strip()
        error: UpstreamError
        if wrong_address or failure.kind in _ALWAYS_FATAL:
            error = UpstreamFatalError(text)
        elif failure.kind is Kind.OVERFLOW:
            error = UpstreamOverflowError(text)
        else:
            error = UpstreamModelError(text)
        error.status, error.reason = failure.status, reason
        error.timed_out = failure.kind is Kind.TIMEOUT
        error.body = redact(failure.body.decode("latin-1")).encode("latin-1")
        error.headers = {name: redact(value) for name, value in failure.headers.items()}
        return error

    def _remedy(self, failure: AttemptError) -> str:
        key_env = self.endpoint.key_env
        lacks_version = "/v1" not in urlsplit(self.endpoint.url).path
        address = (
            "the address (most servers need you to add /v1)" if lacks_version else "the address"
        )
        wait_s = requested_wait_s(failure.headers) or 0
        if wait_s > MAX_REQUESTED_WAIT_S:
            return f"It asks for a wait of {wait_s:,.0f} s; resume after that."
        return {
            Kind.KEY: f"Set {key_env} to a key that may use this model."
            if key_env
            else "No key was sent; add key_env=VARIABLE to the model's spec.",
            Kind.QUOTA: "Add credit or raise the account's limit, then resume.",
            Kind.NOT_FOUND: f"Check the model's name and {address}.",
            Kind.NOT_CHAT: f"That is not how a chat API answers; check {address}.",
            Kind.UNREACHABLE: "Check the address, and that the server is running."
            + (" The call went through the environment's proxy." if self._proxy else ""),
            Kind.TIMEOUT: f"Raise timeout_s (now {self._timeout_s:g}), or lower the concurrency.",
            Kind.BUSY: "Lower the concurrency, or resume later.",
        }.get(failure.kind, "")


def _wait_s(failure: AttemptError, attempt: int) -> float | None:
    """The pause before the next attempt, or None if the server asks for too long a one."""
    backoff_s = FIRST_WAIT_S * 2.0 ** min(attempt, 4)
    requested_s = requested_wait_s(failure.headers)
    if requested_s is None:
        return backoff_s * _jitter(0.65, 0.95)
    if requested_s > MAX_REQUESTED_WAIT_S:
        return None
    return max(requested_s, backoff_s / 8) * _jitter(1.0, 1.2)
