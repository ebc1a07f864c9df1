"""`manyturn data synth`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from manyturn.cli.data.sifting import refuse_unused, report
from manyturn.cli.output import Exit, until_stopped

if TYPE_CHECKING:
    pass

_INVENTED = ("chat", "documents", "blueprint")
_ONLY_FOR = {
    **dict.fromkeys(("protocol", "tools", "scorer", "min_score"), ("rollouts",)),
    **dict.fromkeys(("personas", "system", "turns"), _INVENTED),
    "judge": ("documents",),
}


def synth(
    kind: Literal["rollouts", "chat", "documents", "blueprint"],
    source: str,
    /,
    *,
    model: str,
    out: Path,
    user: str | None = None,
    context: str | None = None,
    protocol: list[str] | None = None,
    tools: str | None = None,
    scorer: str | None = None,
    min_score: float | None = None,
    personas: Path | None = None,
    system: str | None = None,
    turns: int | None = None,
    judge: str | None = None,
    keep: int = 1,
    repeats: int | None = None,
    limit: int | None = None,
    seed: int = 0,
    concurrency: int = 32,
    temperature: float | None = None,
    max_tokens: int | None = None,
    budget_tokens: int | None = None,
    ray: str | None = None,
    trust: bool = False,
    no_sandbox: bool = False,
    json: bool = False,
) -> Exit:
    """Make conversations to train on, and keep those that pass their checks.

    The same command again resumes, and pays for nothing twice.

    Args:
        kind: Rollouts kept by score, self-chat, talk about documents, or proved chains of calls.
        source: For each kind: tasks, a file of topics, a folder, or tools (py:tools.py:Shop).
        model: The assistant, such as openai:gpt-4o-mini, hf:NAME or py:app.py:chat.
        out: The run, which holds only the kept conversations.
        user: A model that plays the user. By default a script for rollouts, and else --model.
        context: A context strategy in front of the model.
        protocol: For rollouts: by default the tasks' own, else sharded. Repeatable.
        tools: For rollouts: tools for the model. Chain with +.
        scorer: For rollouts: a scorer for all tasks, in place of their own.
        min_score: For rollouts: the lowest score to keep; 1 by default.
        personas: A file of people for the user to be, one a line or in a field persona.
        system: The assistant's system prompt.
        turns: Messages of the user: 4 for chat, 3 for documents, at most 10 for blueprint.
        judge: For documents: a model that checks answers and follow-ups, in place of rules.
        keep: The most conversations to keep for each task and protocol.
        repeats: The most attempts at each; by default 4 for each one to keep.
        limit: So many tasks, pairs of topic and persona, passages, or blueprints (20 by default).
        seed: Decides every sample and every random choice.
        concurrency: Conversations at once.
        temperature: The assistant's. By default the server's own, or 1 for hf: models.
        max_tokens: The cap on each reply. A conversation that reaches it is rejected.
        budget_tokens: Stop once this command has spent so many tokens.
        ray: Play on a Ray cluster: its head's HOST:PORT, auto, or local to start one here.
        trust: Allow the task file to name code to run.
        no_sandbox: Run the code that a model writes unconfined, with all your rights.
        json: Print the counts as JSON.
    """
    from manyturn.cli.loop import run_loop
    from manyturn.data.sifting import Pace
    from manyturn.data.synthesis.ways import Order, Synthesis
    from manyturn.runs.budget import Budget
    from manyturn.runs.cluster import on_ray
    from manyturn.runs.settings import check_counts, sampling
    from manyturn.sandbox.permission import confinement

    check_counts(keep=keep, repeats=repeats, turns=turns, limit=limit)
    check_counts(concurrency=concurrency, budget_tokens=budget_tokens)
    own: dict[str, Any] = {"protocol": protocol, "tools": tools, "scorer": scorer, "judge": judge}
    own |= {"min_score": min_score, "personas": personas, "system": system, "turns": turns}
    refuse_unused(own, kind, _ONLY_FOR)
    order = Order(
        source=source,
        model=model,
        out=out,
        options=sampling(temperature, max_tokens, seed),
        repeats=repeats or 4 * keep,
        keep=keep,
        limit=limit,
        user=user,
        context=context,
        trust=trust,
        **own,
    )
    pace = Pace(concurrency, Budget(budget_tokens))
    work = Synthesis(kind, order, pace)
    with confinement(not no_sandbox), on_ray(ray):
        _, stopped = until_stopped(lambda: run_loop(work.run(), [order], trust=trust))
    earlier = {"blueprints": work.blueprints} if work.blueprints else {}
    tallies = earlier | {"conversations": work.conversations}
    return report(tallies, pace.budget.spent_tokens, stopped, as_json=json)
