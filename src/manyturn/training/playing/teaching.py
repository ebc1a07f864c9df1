"""On-policy distillation: what the teacher is shown at each turn that the policy has played."""

from msgspec.structs import replace

from manyturn.context import CONTEXTS, build_chain
from manyturn.context.resources import Resources
from manyturn.core.calls import Options
from manyturn.core.episodes import Episode
from manyturn.core.errors import InputError
from manyturn.core.specs import split_outside_brackets
from manyturn.training.model.policy import Policy
from manyturn.training.model.start import load_chat, teacher_model
from manyturn.training.overhearing import Interceptor, first_request
from manyturn.training.playing.keyless import unscored_if_keyless
from manyturn.training.recipe import Recipe
from manyturn.training.samples import Sample, sampled
from manyturn.training.turns import turn_weights


class TeacherView:
    """Making it checks the teacher. It loads tokenizers, so make it on the policy's thread."""

    def __init__(self, recipe: Recipe, policy: Policy) -> None:
        for link in split_outside_brackets(context := recipe.teacher.context, "+"):
            if "resources" in CONTEXTS.find(link).wants:
                raise InputError(
                    f"teacher.context has {link}, which may ask a model, and this teacher only "
                    "scores. Use a strategy such as merge or recap, or the recipe self-distill."
                )
        self._chain = build_chain(Interceptor(), context, Resources())
        self._settings = recipe.examples
        self._chat = load_chat(source := teacher_model(recipe).source)
        if source != policy.source and not self._chat.shares_tokens_with(load_chat(policy.source)):
            raise InputError(
                f"The teacher {source.name} has another tokenizer than {policy.source.name}, so it "
                "cannot score its tokens. Name a model of the same family, or use the recipe "
                "self-distill, which needs only the teacher's replies."
            )

    async def annotated(self, sample: Sample) -> Sample:
        """The sample with its weights, and the teacher's prompt for each turn that has some."""
        episode = unscored_if_keyless(sample.episode)
        weights = turn_weights(self._settings, episode, range(len(episode.turns)))
        prompts: list[tuple[int, ...]] = [()] * len(weights)
        for turn, index, _ in sampled(episode):
            if weights[turn]:
                prompts[turn] = await self._prompt(episode, turn, index)
        return replace(
            sample, episode=episode, weights=tuple(weights), teacher_prompts=tuple(prompts)
        )

    async def _prompt(self, episode: Episode, turn: int, index: int) -> tuple[int, ...]:
        """From the transcript before the reply, so that nothing said later can be in it."""
        played = episode.turns[turn]
        request = played.calls[index].request
        options = Options(tools=tuple(request.get("tools", ())), prefill=request.get("prefill"))
        history = episode.messages[: played.position]
        return tuple(
            self._chat.prompt(*await first_request(self._chain.reply(history, options)))[0]
        )
