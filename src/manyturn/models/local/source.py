"""Finds a model's files and checks them, without loading it."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

from manyturn.core.errors import InputError, describe
from manyturn.core.hashing import digest
from manyturn.core.messages import Json

_MODEL_SUFFIXES = (".safetensors", ".bin", ".json", ".jinja", ".model", ".txt")
_MAX_ADAPTERS = 8
# Those whose image is a run of embeddings that the language model reads as it reads words.
_SEEING = ("idefics3", "llava")


@dataclass(frozen=True, slots=True)
class Source:
    """A folder, or a commit of a hub repository. An adapter has a `base`."""

    name: str
    commit: str | None = None
    base: "Source | None" = None

    def file(self, name: str) -> Path | None:
        """The path of one of its files, downloaded if need be."""
        if self.commit is not None:
            return _download(self.name, name, self.commit)
        path = Path(self.name, name)
        return path if path.is_file() else None

    def read(self, name: str) -> dict[str, Json]:
        """One of its JSON files; empty if absent."""
        path = self.file(name)
        try:
            data = json.loads(path.read_bytes()) if path else {}
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"Cannot read {path} ({describe(error)}). Replace it.") from error
        if not isinstance(data, dict):
            raise InputError(f"{path} does not hold a JSON object. Replace it.")
        return data

    def revision(self) -> str:
        """A string that changes with the weights, the tokenizer or the template."""
        own = self.commit or digest(
            [
                (path.name, path.stat().st_size, path.stat().st_mtime_ns)
                for path in sorted(Path(self.name).iterdir())
                if path.suffix in _MODEL_SUFFIXES and path.is_file()
            ]
        )
        return f"{self.base.revision()}+{own}" if self.base else own

    def sees(self) -> bool:
        """Whether this is a vision-language model of a kind whose images the engine can take."""
        if self.base:
            return self.base.sees()
        return self.read("config.json").get("model_type") in _SEEING

    def with_template(self) -> "Source":
        """The source whose tokenizer to use: this one, or the model under an adapter."""
        if self.read("tokenizer_config.json").get("chat_template") or any(
            map(self.file, ("chat_template.jinja", "chat_template.json"))
        ):
            return self
        if self.base:
            return self.base.with_template()
        raise InputError(
            f"{self.name} has no chat template, so it cannot hold a conversation. Use an "
            "instruction-tuned model, or a folder with a tokenizer and a chat_template.jinja."
        )

    def fetch_weights(self) -> None:
        """Download the weights one by one: transformers' pool of threads would outlast Ctrl-C."""
        if self.base:
            self.base.fetch_weights()
            return
        for name in ("model.safetensors", "pytorch_model.bin"):
            if self.file(name):
                return
            if shards := self.read(f"{name}.index.json").get("weight_map"):
                for shard in sorted(set(shards.values())):
                    self.file(shard)
                return


def locate(target: str) -> Source:
    """The chat model that a folder or a hub name holds, or an `InputError`."""
    source = _with_bases(target, _MAX_ADAPTERS)
    source.with_template()
    return source


def find(target: str) -> Source:
    """The model of any kind that a folder or a hub name holds."""
    folder = Path(target).expanduser()
    return _in_folder(folder) if folder.is_dir() else _on_hub(target)


def _with_bases(target: str, adapters_left: int) -> Source:
    source = find(target)
    if not (adapter := source.read("adapter_config.json")):
        source.read("config.json")
        return source
    base = adapter.get("base_model_name_or_path")
    remedy = "Set base_model_name_or_path in its adapter_config.json."
    if not base or not isinstance(base, str) or not adapters_left:
        raise InputError(f"The adapter {target} does not lead to a base model. {remedy}")
    try:
        return replace(source, base=_with_bases(base, adapters_left - 1))
    except InputError as error:
        if adapters_left < _MAX_ADAPTERS:
            raise
        raise InputError(f"The adapter {target} needs the model {base}. {error}") from error


def _in_folder(folder: Path) -> Source:
    source = Source(str(folder.resolve()))
    if not (source.file("config.json") or source.file("adapter_config.json")):
        lacks = "config.json or adapter_config.json"
    elif not any(path.suffix in (".safetensors", ".bin") for path in folder.iterdir()):
        lacks = "weights"
    else:
        return source
    raise InputError(f"The folder {folder} has no {lacks}. Name one that save_pretrained wrote.")


def _on_hub(name: str) -> Source:
    if Path(name).is_file():
        raise InputError(f"{name} is a file. Name the folder that save_pretrained wrote.")
    if path := _download(name, "config.json") or _download(name, "adapter_config.json"):
        return Source(name, commit=path.parent.name)
    raise InputError(
        f"{name} is not a folder, and no model of that name was found on the Hugging Face hub "
        "or in its cache. Check the spelling and the network."
    )


def _download(repository: str, name: str, commit: str | None = None) -> Path | None:
    try:
        if commit and (known := try_to_load_from_cache(repository, name, revision=commit)):
            return Path(known) if isinstance(known, str) else None  # Else known to be absent.
        return Path(hf_hub_download(repository, name, revision=commit))
    except errors.EntryNotFoundError:
        return None
    except errors.HFValidationError as error:
        raise InputError(
            f"There is no folder {repository}, and a hub name looks like OWNER/MODEL. "
            "Check the spelling."
        ) from error
    except errors.HfHubHTTPError as error:
        raise InputError(
            f"{repository} is not a folder, and the Hugging Face hub did not give a model of that "
            f"name (status {error.response.status_code}). Check the spelling; for a private or "
            "gated model, run: hf auth login"
        ) from error
