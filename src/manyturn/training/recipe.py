"""Every setting of a training job. A string that names a part is a spec."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

Count: TypeAlias = Annotated[int, Meta(ge=0, le=10**9)]
Positive: TypeAlias = Annotated[int, Meta(ge=1, le=10**9)]
Amount: TypeAlias = Annotated[float, Meta(ge=0, le=1e9)]
Share: TypeAlias = Annotated[float, Meta(ge=0, le=1)]
KlGradient: TypeAlias = Literal["k3", "k2"]


class _Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Reward(_Table, frozen=True):
    """One component of the reward."""

    use: str
    weight: Annotated[float, Meta(ge=-1e9, le=1e9)] = 1.0
    standardise: Literal["none", "group", "turns", "batch"] = "none"
    """To z-scores: of episodes' totals in a group, of a group's turns, or of all totals."""


class Stage(_Table, frozen=True):
    """A stage of a curriculum. It ends after `steps`, or once the score reaches `score`."""

    tasks: str | None = None
    protocols: tuple[str, ...] = ()
    max_turns: Positive | None = None
    steps: Positive | None = None
    score: Share | None = None


class Optimiser(_Table, frozen=True):
    """AdamW. Each batch is passed over `epochs` times, in `minibatches` steps each."""

    learning_rate: Amount | None = None
    """By default 1e-5, or 1e-4 with LoRA. For preferences and labels, a tenth of that."""
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    warmup_steps: Count = 0
    weight_decay: Amount = 0.0
    max_grad_norm: Amount = 1.0
    epochs: Positive = 1
    minibatches: Positive = 1


class Lora(_Table, frozen=True):
    """An adapter to train in place of the weights."""

    rank: Annotated[int, Meta(ge=1, le=4096)] = 16
    alpha: Amount | None = None
    """By default twice the rank."""
    modules: tuple[str, ...] = ()
    """By default every linear layer but the output."""


class Critic(_Table, frozen=True):
    """The value head, for estimators that ask for values."""

    learning_rate: Amount = 1e-3
    weight: Amount = 0.0
    """How much of the value loss reaches the model under the head."""
    sees_answer: bool = False


class HeldOut(_Table, frozen=True):
    """The tasks that show what training did."""

    tasks: str | None = None
    """By default the test split of generated tasks, or a fifth of a file's."""
    protocols: tuple[str, ...] = ()
    """By default those of training, and `full` where it applies."""
    limit: Positive = 200
    repeats: Positive = 1
    temperature: Amount = 0.0
    every: Count = 0


class Server(_Table, frozen=True):
    """A vLLM server that samples in place of the local engine."""

    url: str
    key_env: str | None = None
    staleness: Annotated[int, Meta(ge=0, le=16)] = 1
    max_importance: Annotated[float, Meta(ge=1, le=1e9)] = 2.0


class Examples(_Table, frozen=True):
    """What is learnt from each conversation. Of these, `distill` heeds `turns` and `discount`."""

    per_step: Annotated[int, Meta(ge=1, le=100_000)] = 8
    epochs: Positive = 1
    turns: Literal["all", "later", "complete", "last", "segment"] = "all"
    discount: Share = 1.0
    """A turn weighs this much of the one after it."""
    history: Literal["seen", "transcript"] = "seen"
    side: Literal["assistant", "user"] = "assistant"
    min_score: Share | None = None
    cut_off: bool = True
    """Whether a reply that was cut off carries loss."""
    reasoning: bool = True
    max_length: Positive | None = None
    """In tokens, of a prompt and its reply. By default the model's window."""


class Teacher(_Table, frozen=True):
    """A frozen model that sees each conversation through a context strategy."""

    model: str | None = None
    """By default the starting model."""
    context: str = "merge"
    plays: bool = False
    """It plays each task once, and its conversations are the data."""


class Recipe(_Table, frozen=True):
    """A recipe, with what it inherits and what the caller has set."""

    model: str
    tasks: str = ""
    data: str | None = None
    """A run, a log or a file of preferences, to learn from in place of playing."""
    protocols: tuple[str, ...] = ()
    """By default the tasks' own, or `sharded`."""
    context: str = "none"
    user: str | None = None
    tools: str | None = None
    scorer: str | None = None

    examples: Examples = Examples()
    teacher: Teacher = Teacher()

    steps: Positive | None = None
    """By default 100, or with data as many as `examples.epochs` take."""
    seed: int = 0
    tasks_per_step: Annotated[int, Meta(ge=1, le=100_000)] = 8
    sampling: str = "groups"
    resample: Annotated[int, Meta(ge=0, le=100)] = 0
    """Further rounds of tasks in a step, to replace groups whose rewards all tie."""
    temperature: Annotated[float, Meta(ge=0.01, le=100)] = 1.0
    max_tokens: Positive = 256
    max_turns: Positive | None = None
    concurrency: Positive = 64
    curriculum: tuple[Stage, ...] = ()
    train_helpers: bool = False

    rewards: Annotated[tuple[str | Reward, ...], Meta(min_length=1)] = ("environment",)
    filters: tuple[str, ...] = ()
    credit: str = "grpo"
    critic: Critic = Critic()
    loss: str = "clip"
    kl: Amount = 0.0
    kl_gradient: KlGradient = "k3"
    entropy: Amount = 0.0

    optimiser: Optimiser = Optimiser()
    lora: Lora | None = None
    train_embeddings: bool = False
    tokens_per_pass: Annotated[int, Meta(ge=16, le=10**9)] = 1024
    """The tokens that go through the model at once. Gradients add up over such passes."""
    checkpoint_activations: bool = False
    server: Server | None = None

    held_out: HeldOut = HeldOut()
    save_every: Positive = 10
    trackers: tuple[Literal["tensorboard", "wandb"], ...] = ()

    @property
    def is_offline(self) -> bool:
        """Whether the policy learns from conversations that it does not play itself."""
        return bool(self.data) or self.teacher.plays

    @property
    def last_step(self) -> int:
        return self.steps or 100

    @property
    def components(self) -> list[Reward]:
        return [Reward(use=each) if isinstance(each, str) else each for each in self.rewards]
