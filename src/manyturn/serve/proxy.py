"""The routes, and the way from a request through the strategy to a response."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime

from aiohttp import web

from manyturn.core.calls import Reply
from manyturn.core.errors import FatalError
from manyturn.core.interfaces import Model
from manyturn.core.messages import Message
from manyturn.core.usercode import describe_user_error
from manyturn.serve.access import Access
from manyturn.serve.anthropic_api import AnthropicDialect
from manyturn.serve.dialect import Dialect, encode, final_call, read_chat
from manyturn.serve.errors import RefusalError, refusal_for
from manyturn.serve.exchange import Exchange, current
from manyturn.serve.metrics import Metrics
from manyturn.serve.openai_api import OpenAIDialect
from manyturn.serve.outlet import ClientLeftError, Outlet
from manyturn.serve.recorder import Recorder
from manyturn.serve.upstream import Upstream

MAX_BODY_BYTES = 32 * 2**20

_OPENAI, _ANTHROPIC = OpenAIDialect(), AnthropicDialect()
_CLIENT_LEFT = 499


class Proxy:
    """`strategy` wraps `upstream`, whose model goes by `name`. `guards` are their actions."""

    def __init__(
        self,
        name: str,
        upstream: Upstream,
        strategy: Model,
        access: Access,
        metrics: Metrics,
        recorder: Recorder | None,
        guards: Sequence[str] = (),
    ) -> None:
        self.metrics = metrics
        self.draining = False
        self._name, self._upstream, self._strategy = name, upstream, strategy
        self._access, self._recorder = access, recorder
        self._guarded, self._blocks = bool(guards), "block" in guards
        self._started = datetime.now(UTC).replace(microsecond=0)

    def application(self) -> web.Application:
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        app.router.add_post("/v1/chat/completions", self._chat_completions)
        app.router.add_post("/v1/messages", self._messages)
        app.router.add_get("/health", self._health)
        app.router.add_route("*", "/{path:.*}", self._other)
        return app

    async def _chat_completions(self, request: web.Request) -> web.StreamResponse:
        return await self._chat(_OPENAI, request)

    async def _messages(self, request: web.Request) -> web.StreamResponse:
        return await self._chat(_ANTHROPIC, request)

    async def _health(self, _: web.Request) -> web.StreamResponse:
        status, word = (503, "stopping") if self.draining else (200, "ok")
        return web.json_response({"status": word}, status=status)

    async def _other(self, request: web.Request) -> web.StreamResponse:
        try:
            self._access.check(request.headers)
            match request.method, request.path:
                case "GET", "/metrics":
                    kind = "text/plain; version=0.0.4; charset=utf-8"
                    return web.Response(body=self.metrics.render(), headers={"content-type": kind})
                case "GET", "/v1/models":
                    return web.json_response(body=self._models())
            raise RefusalError(
                404,
                "This proxy serves POST /v1/chat/completions, POST /v1/messages, GET /v1/models, "
                "GET /health and GET /metrics. Check the base URL.",
            )
        except RefusalError as refusal:
            return web.json_response(body=_OPENAI.error(refusal), status=refusal.status)

    def _models(self) -> bytes:
        """With the fields of both APIs, which share the path."""
        name, since = self._name, self._started
        model = {"id": name, "object": "model", "created": int(since.timestamp())}
        model |= {
            "owned_by": "manyturn",
            "type": "model",
            "display_name": name,
            "created_at": since,
        }
        page = {"has_more": False, "first_id": name, "last_id": name}
        return encode({"object": "list", "data": [model], **page})

    async def _chat(self, dialect: Dialect, request: web.Request) -> web.StreamResponse:
        outlet, started, status = Outlet(request), time.monotonic(), _CLIENT_LEFT
        self.metrics.in_flight += 1
        try:
            try:
                chat = read_chat(dialect, await self._admit(dialect, request), request.headers)
                if chat.fields.get("n") not in (None, 1) and not self._gives_several(dialect):
                    raise RefusalError(400, "This model gives one choice a request. Leave out n.")
            except RefusalError as refusal:
                status = refusal.status
                await outlet.send(status, dialect.error(refusal), {})
            else:
                status = await self._serve(Exchange(dialect, chat, outlet, self._name))
        except ClientLeftError:
            pass
        finally:
            self.metrics.in_flight -= 1
            self.metrics.count_request(dialect.name, status, time.monotonic() - started)
        return web.Response(status=status) if outlet.response is None else outlet.response

    def _gives_several(self, dialect: Dialect) -> bool:
        """A guard reads one choice, and the others would pass unread."""
        return self._upstream.relays(dialect) and not self._guarded

    async def _admit(self, dialect: Dialect, request: web.Request) -> bytes:
        """The body of a request that may be served."""
        self._access.check(request.headers)
        if self.draining:
            raise RefusalError(503, "The proxy is stopping. Try again.")
        if dialect is _ANTHROPIC and not self._upstream.relays(dialect):
            message = "/v1/messages needs an anthropic: model. Use /v1/chat/completions."
            raise RefusalError(404, message)
        # A web page can post any other type without asking the server first.
        if not request.headers.get("Content-Type", "").lower().startswith("application/json"):
            raise RefusalError(415, "Send the header Content-Type: application/json.")
        try:
            if (request.content_length or 0) <= MAX_BODY_BYTES:
                return await request.read()
        except web.HTTPRequestEntityTooLarge:
            pass
        except web.RequestPayloadError:
            raise RefusalError(400, "The body is not encoded as its headers say.") from None
        except ConnectionError as error:
            raise ClientLeftError from error
        raise RefusalError(413, f"A body may have {MAX_BODY_BYTES // 2**20} MiB. Send less.")

    async def _serve(self, exchange: Exchange) -> int:
        """Answer the client, and return the status that describes the outcome."""
        token = current.set(exchange)
        try:
            reply = await self._reply(exchange)
        except BaseException as error:
            self.metrics.count_calls(exchange.calls)  # Paid for, even if the client has left.
            if not isinstance(error, Exception):
                raise
            if exchange.outlet.left:
                raise ClientLeftError from error
            return await self._fail(exchange, error)
        finally:
            current.reset(token)
        self.metrics.count_calls(reply.calls or exchange.calls, final_call(reply))
        if self._recorder:
            self._recorder.add(exchange.chat.messages, reply, len(exchange.chat.data))
        await exchange.succeed(reply)
        self.metrics.outcomes[exchange.outcome] += 1
        return 200

    async def _reply(self, exchange: Exchange) -> Reply:
        messages, options = exchange.chat.messages, exchange.options
        try:
            reply = await self._strategy.reply(messages, options)
            if not isinstance(reply, Reply) or not isinstance(reply.message, Message):
                raise TypeError("a strategy must return a Reply that holds a Message")
            if exchange.streamed and exchange.streamed.error:  # The client has half of a reply.
                raise exchange.streamed.error
            return reply
        except Exception as error:
            if exchange.outlet.left or any(each.failed_with(error) for each in exchange.attempts):
                raise
            self.metrics.warn("strategy", f"The strategy failed: {describe_user_error(error)}")
            self.metrics.strategy_failures += 1
            exchange.strategy_error = error
            if self._blocks:  # Either way out below would give the client an unchecked reply.
                raise
            for attempt in exchange.attempts:
                usable = attempt is exchange.streamed if exchange.started else attempt.is_original
                if attempt.reply and usable:
                    return Reply(attempt.reply.message, tuple(exchange.calls), attempt.reply.trace)
            if exchange.started:
                raise
        reply = await self._upstream.reply(messages, options)
        return Reply(reply.message, tuple(exchange.calls), reply.trace)

    async def _fail(self, exchange: Exchange, error: Exception) -> int:
        relays = self._upstream.relays(exchange.dialect)
        verbatim = relays and not exchange.chat.streamed
        refusal = refusal_for(error, verbatim=verbatim and not self._blocks)
        if not relays:  # The body is in the other format, without the codes that the client knows.
            refusal.body = b""
        if self._blocks and exchange.strategy_error:
            refusal = RefusalError(503, "The reply could not be checked. The proxy's log says why.")
        elif self._blocks:  # Some servers put the failed draft in the body of an error.
            refusal.body = b""
            if refusal.status >= 500:
                refusal.message = "The model failed. The proxy's log says why."
        if refusal.status >= 500 or isinstance(error, FatalError):
            self.metrics.warn("model", f"A request failed: {describe_user_error(error)}")
        await exchange.fail(refusal)
        return refusal.status
