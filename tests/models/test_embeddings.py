import contextlib
from importlib.util import find_spec

import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

import manyturn as mt
from manyturn.models import close_model
from manyturn.models.embeddings import load_embedder, vectors_of
from support.fakes import FakeModel
from support.needs import need

MINILM = "hf:sentence-transformers/all-MiniLM-L6-v2"


@contextlib.asynccontextmanager
async def endpoint(answer):
    """Yields the spec of an OpenAI-style embeddings route, and the requests that it got."""
    requests = []

    async def handle(request):
        requests.append(await request.json())
        return web.json_response(answer(requests[-1]["input"]))

    app = web.Application()
    app.router.add_post("/v1/embeddings", handle)
    async with TestServer(app) as server:
        yield f"openai:small@{server.make_url('/v1')}", requests


async def embed(spec, *texts):
    embedder = load_embedder(spec)
    try:
        return await embedder.reply([mt.Message("user", text) for text in texts], mt.Options())
    finally:
        await close_model(embedder)


def by_length(texts):
    rows = [{"index": i, "embedding": [len(text), 4]} for i, text in enumerate(texts)]
    return {"data": rows[::-1], "usage": {"prompt_tokens": 1000, "total_tokens": 1000}}


async def test_a_server_s_vectors_come_in_order_and_of_unit_length():
    async with endpoint(by_length) as (spec, requests):
        reply = await embed(spec, "cat", "")
    assert requests == [{"model": "small", "input": ["cat", ""]}]
    assert vectors_of(reply.message) == pytest.approx(np.array([[0.6, 0.8], [0, 1]]))
    assert reply.calls[0].usage == mt.Usage(1000, 0)


@pytest.mark.parametrize("rows", [None, [], [[1]], [[1], [1, 2]], [[], []], ["AAAA", "AAAA"]])
async def test_anything_but_a_vector_for_each_text_is_an_error(rows):
    data = rows and [{"index": i, "embedding": row} for i, row in enumerate(rows)]
    async with endpoint(lambda _: {"data": data}) as (spec, _):
        with pytest.raises(mt.ModelError, match="small did not"):
            await embed(spec, "a", "b")


@pytest.mark.parametrize("spec", ["anthropic:m@http://127.0.0.1:1", "py:app.py:f", "minilm", "hf"])
def test_a_spec_without_embeddings_is_refused(spec):
    with pytest.raises(mt.InputError, match="gives no embeddings"):
        load_embedder(spec)


async def test_a_run_counts_and_stores_embeddings(tmp_path, caplog):
    tasks = [{"shards": ["One.", "Two, two.", "Three.", "Four.", "Five."], "answer": "5"}]
    async with endpoint(by_length) as (spec, requests):
        for context in (f"retrieve:top=1,embed=[{spec}]", f"retrieve:top=1,embed=[{spec}]+none"):
            settings = {"protocols": "sharded", "contexts": context, "progress": False}
            run = await mt.aevaluate(tasks, FakeModel("5"), out=tmp_path / "run.db", **settings)
    assert len(requests) == 2
    assert [arm["prompt_tokens"] // 1000 for arm in run.report().to_dict()["arms"]] == [2, 2]
    assert not caplog.records


@pytest.mark.real_model
async def test_a_real_embedder_finds_by_meaning_what_shares_no_word():
    need(find_spec("sentence_transformers"), "the embed extra is not installed")
    said = ["My kitten is called Miso.", "The train leaves at nine.", "I work in a bank.", "Hi."]
    pairs = ([mt.Message("user", text), mt.Message("assistant", "Noted.")] for text in said)
    history = [*(each for pair in pairs for each in pair), mt.Message("user", "Name our pet.")]
    model = mt.with_context(inner := FakeModel("ok"), f"retrieve:top=1,embed=[{MINILM}]")
    embedded, _ = (await model.reply(history, mt.Options())).calls
    assert inner.requests[0][0][0].text == said[0]
    vectors = vectors_of(embedded.reply)
    assert vectors.shape == (4, 384)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert embedded.usage.prompt_tokens > 20
