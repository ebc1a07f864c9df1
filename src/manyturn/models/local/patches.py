"""Token ids that stand for pieces of an image."""

from collections.abc import Iterable, Sequence
from typing import Any, Self


class Patch(int):
    """A negative id made from the image's hash, which carries its own embedding.

    The prefix cache compares ids, so it tells two images apart and reuses one, as it does words.
    """

    token: int
    """The placeholder that the model's own processor writes."""
    embedding: Any

    @classmethod
    def of(cls, key: str, index: int, token: int, embedding: Any) -> Self:
        patch = cls(-1 - int(key, 16) - index)
        patch.token, patch.embedding = token, embedding
        return patch


def token_ids(ids: Iterable[int]) -> tuple[int, ...]:
    """The ids as the tokenizer knows them."""
    return tuple([each.token if type(each) is Patch else each for each in ids])


def model_inputs(model: Any, ids: Sequence[int]) -> dict[str, Any]:
    """One row of input: ids, or embeddings if there is a piece of an image among them."""
    import torch

    patches = {at: each.embedding for at, each in enumerate(ids) if type(each) is Patch}
    tokens = torch.tensor([token_ids(ids) if patches else ids], device=model.device)
    if not patches:
        return {"input_ids": tokens}
    embeddings = model.get_input_embeddings()(tokens)
    embeddings[0, list(patches)] = torch.stack(list(patches.values())).to(embeddings)
    return {"inputs_embeds": embeddings}
