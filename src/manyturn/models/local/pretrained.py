"""A transformers model other than a chat model, loaded at first use on a thread of its own."""

from collections.abc import Callable
from typing import Any, TypeVar

from manyturn.core.errors import FatalError, describe
from manyturn.models.local.source import Source
from manyturn.models.local.torch_thread import TorchThread

T = TypeVar("T")


class Pretrained:
    """`reader` and `network` name classes of transformers. `verb` and `noun` are for an error.

    With `float32`, weights of half precision are widened on a CPU.
    """

    def __init__(
        self,
        source: Source,
        reader: str,
        network: str,
        *,
        verb: str,
        noun: str,
        float32: bool = False,
    ) -> None:
        self._source, self._classes = source, (reader, network)
        self._verb, self._noun, self._float32 = verb, noun, float32
        self._thread: TorchThread | None = None
        self._loaded: tuple[Any, Any] | None = None

    async def run(self, job: Callable[..., T], *args: Any) -> T:
        """Call `job` on the thread, with the thread, the reader, the network and `args`."""
        thread = self._thread = self._thread or TorchThread()

        def work() -> T:
            loaded = self._loaded = self._loaded or self._load(thread)
            return job(thread, *loaded, *args)

        return await thread.run(work)

    def close(self) -> None:
        if self._thread:
            self._thread.close()
        self._thread = self._loaded = None

    def _load(self, thread: TorchThread) -> tuple[Any, Any]:
        thread.download(self._source.fetch_weights)
        import torch
        import transformers

        from manyturn.models.local.loading import quiet

        name, classes = self._source.name, [getattr(transformers, each) for each in self._classes]
        settings = {"revision": self._source.commit, "trust_remote_code": False}
        try:
            with quiet():
                reader, network = [each.from_pretrained(name, **settings) for each in classes]
            if torch.cuda.is_available():
                return reader, network.to("cuda").eval()
            return reader, (network.float() if self._float32 else network).eval()
        except Exception as error:
            raise FatalError(
                f"Cannot {self._verb} with hf:{name} ({describe(error)}). "
                f"Name another {self._noun}."
            ) from error
