"""A tree of memories, after MemTree: leaves quote, the rest sum up."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from manyturn.context.chat import attachments, flat, note
from manyturn.context.instructions import pinned
from manyturn.context.memo import prefix_keys
from manyturn.context.reading import clipped, transcript, words_of
from manyturn.context.resources import Resources
from manyturn.context.search import nearest, nearness
from manyturn.context.strategy import Job, Positive, Strategy
from manyturn.core.calls import Reply
from manyturn.core.interfaces import Model

MAX_DEPTH = 4  # Alike texts would otherwise form a chain, and each cost a call for every other.
_LEAF_TOKENS, _NODE_TOKENS = 500, 200
_MERGE = (
    "Notes:\n{old}\n\nNew information:\n{new}\n\n"
    "Combine these into one short set of notes. Keep every name, number and decision."
)


@dataclass(frozen=True, slots=True)
class Node:
    """Never changed, so the trees of a conversation's prefixes share most of their nodes."""

    text: str = ""
    children: tuple["Node", ...] = ()

    @property
    def depth(self) -> int:
        return max((1 + child.depth for child in self.children), default=0)

    def below(self) -> Iterator["Node"]:
        for child in self.children:
            yield child
            yield from child.below()


def memory_tree(
    inner: Model,
    resources: Resources,
    *,
    top: Positive = 3,
    threshold: float = 0.4,
    floor: float = 0.2,
    model: str | None = None,
    embed: str | None = None,
) -> Model:
    """File older exchanges in a tree of summaries, and send the nodes nearest the request."""
    embedder = resources.embedder(embed)

    async def insert(job: Job, node: Node, text: str, depth: int, tree_depth: int) -> Node:
        children = list(node.children)
        scores = await nearness(job, embedder, _unspoken(text), _texts(children))
        bar = threshold * math.exp(0.5 * depth / tree_depth)
        if depth + 1 < MAX_DEPTH and (near := nearest(scores, 1, bar)):
            children[near[0]] = await insert(job, children[near[0]], text, depth + 1, tree_depth)
        else:
            children += [Node(node.text)] * (depth > 0 and not children) + [Node(text)]
        if depth == 0:
            return Node("", tuple(children))
        merged = await job.ask(_MERGE.format(old=node.text, new=text), _NODE_TOKENS)
        return Node(merged or node.text, tuple(children))

    async def act(job: Job) -> Reply:
        chat = job.chat
        older = [exchange.messages for exchange in chat.past[:-1]]
        keys = prefix_keys(older)
        if len(older) <= top:
            return await job.send(job.messages)
        known, root = job.memo.latest(keys, Node())
        for key, messages in zip(keys[known:], older[known:], strict=True):
            leaf = clipped(transcript(messages), _LEAF_TOKENS)
            root = await insert(job, root, leaf, 0, max(1, root.depth))
            job.memo.put(key, root)
        nodes = list(root.below())
        scores = await nearness(job, embedder, words_of(chat.request), _texts(nodes))
        found = "".join(f"\n\n{nodes[index].text}" for index in nearest(scores, top, floor))
        recalled = [note(f"From earlier in this conversation:{found}")] if found else []
        before = [*pinned(chat), *attachments(flat(chat.past[:-1])), *recalled]
        return await job.send(chat.rebuilt([*before, *flat(chat.past[-1:]), *chat.request]))

    return Strategy(inner, act, resources.helper(model))


def _texts(nodes: list[Node]) -> list[str]:
    return [_unspoken(node.text) for node in nodes]


def _unspoken(text: str) -> str:
    """Every leaf names the speakers, which would make all of them look alike."""
    return text.replace("User: ", "").replace("Assistant: ", "")
