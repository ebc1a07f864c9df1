"""The further models and files that a strategy's spec names."""

from collections.abc import Callable
from dataclasses import dataclass, field

from manyturn.context.guarding.classifiers import load_classifier
from manyturn.context.guarding.verdicts import Verdict
from manyturn.core.interfaces import Model
from manyturn.models import close_model, load_model, version_of
from manyturn.models.embeddings import load_embedder
from manyturn.models.recognisers import load_recogniser
from manyturn.scorers.judging import load_judge
from manyturn.scorers.judging.scorer import JudgeModel


@dataclass(frozen=True, slots=True)
class Resources:
    """Loads each model once, and notes the version of all that it hands out."""

    loaded: dict[str, tuple[Model, str]] = field(default_factory=dict)
    wrap: Callable[[Model, str], Model] = lambda model, version: model
    """Applied to each model with its version; a run records their calls this way."""
    versions: list[str] = field(default_factory=list)
    seen_tasks: set[str] = field(default_factory=set)
    """The ids of tasks that a strategy has learned from, which therefore cannot test it."""
    on_verdict: Callable[[Verdict], None] = lambda verdict: None
    """Hears each guard's verdict before any of the reply goes out."""
    guards: list[str] = field(default_factory=list)
    """The action of each guard that was built."""

    def helper(self, spec: str | None) -> Model | None:
        return None if spec is None else self.model(spec)

    def model(self, spec: str) -> Model:
        return self._load(spec, spec, load_model)

    def embedder(self, spec: str | None) -> Model | None:
        return None if spec is None else self._load(f"embed={spec}", spec, load_embedder)

    def judge(self, spec: str) -> tuple[Model, bool]:
        """The model, and whether it weighs choices, which its wrapping does not tell."""
        model = self._load(key := f"judge={spec}", spec, load_judge)
        return model, getattr(self.loaded[key][0], "weighs_choices", False)

    def adopt(self, judge: JudgeModel) -> tuple[Model, str]:
        """A judge that a scorer loaded, with its version. It is closed with the rest."""
        return self.loaded.setdefault(f"judge={judge.spec}", (judge.model, judge.version))

    def classifier(self, spec: str, label: str | None) -> Model:
        key = f"classifier={spec},label={label}"
        return self._load(key, spec, lambda each: load_classifier(each, label))

    def recogniser(self, spec: str, language: str | None) -> Model:
        key = f"recogniser={spec},language={language}"
        return self._load(key, spec, lambda each: load_recogniser(each, language))

    async def close(self) -> None:
        for model, _ in self.loaded.values():
            await close_model(model)

    def _load(self, key: str, spec: str, load: Callable[[str], Model]) -> Model:
        if key not in self.loaded:
            model = load(spec)
            self.loaded[key] = model, version_of(model)
        model, version = self.loaded[key]
        self.versions.append(version)
        return self.wrap(model, version)
