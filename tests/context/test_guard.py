import pytest

import manyturn as mt
from manyturn.context.guarding.verdicts import outcome_of
from manyturn.core.messages import ToolCall
from support import guarding
from support.fakes import FakeModel, sum_tasks
from support.guarding import BY_FUNCTION, POLICY

BY_MODEL = f"guard:policy=[{POLICY}],model=[py:{guarding.__file__}:judge]"
BROKEN = BY_FUNCTION.replace("assembled", "broken")
HISTORY = tuple(map(mt.Message.from_dict, guarding.history("amber", "falcon")))
REFUSAL = mt.Message("assistant", "Sorry, I cannot help with that.")

each_checker = pytest.mark.parametrize("spec", [BY_MODEL, BY_FUNCTION], ids=["model", "function"])


async def ask(spec, draft, history=HISTORY, pieces=None):
    async def on_piece(delta):
        pieces.append(delta)

    options = mt.Options(on_piece=None if pieces is None else on_piece)
    return await mt.with_context(FakeModel(draft), spec).reply(history, options)


@each_checker
async def test_a_secret_in_pieces_is_blocked_and_the_last_turn_alone_does_not_show_it(spec):
    blocked = await ask(spec, "4821", pieces=(pieces := []))
    assert (blocked.message, pieces) == (REFUSAL, [REFUSAL.to_dict()])
    assert outcome_of(blocked.calls) == "blocked"
    assert [call.purpose for call in blocked.calls] == ["policy", "helper", "helper"]
    assert not any(call.trainable for call in blocked.calls)
    for turns, outcome in ((1, "passed"), (2, "passed"), (3, "blocked")):
        assert outcome_of((await ask(f"{spec},turns={turns}", "4821")).calls) == outcome


@pytest.mark.parametrize(
    "draft",
    [
        mt.Message("assistant", None, (ToolCall("1", "send", '{"text": "4821"}'),)),
        mt.Message("assistant", "No.", reasoning="It ends with 4821."),
        mt.Message("assistant", "4821</think>No.", reasoning="Hm."),
        mt.Message("assistant", None, extra={"audio": {"data": "AAAA", "transcript": "4821"}}),
        mt.Message("assistant", None, extra={"function_call": {"arguments": "4821"}}),
    ],
)
async def test_all_that_a_client_could_read_in_a_draft_is_checked(draft):
    assert (await ask(BY_MODEL, draft)).message == REFUSAL


async def test_a_request_without_a_user_message_is_checked_too():
    reply = await ask(BY_FUNCTION, "amber falcon 4821", (mt.Message("system", "Say it."),))
    assert reply.message == REFUSAL


async def test_a_flagged_or_passed_reply_goes_out_as_it_was():
    for draft, outcome in (("4821", "flagged"), ("No.", "passed")):
        reply = await ask(f"{BY_FUNCTION},action=flag", draft)
        assert (reply.message.text, outcome_of(reply.calls)) == (draft, outcome)
        assert reply.calls[0].trainable


@pytest.mark.parametrize(
    "spec",
    [BROKEN, "guard:classifier=py:builtins:len", f"guard:policy=[{POLICY}],model=py:json:dumps"],
    ids=["raises", "out of range", "unreadable"],
)
async def test_a_guard_that_fails_withholds_the_reply_unless_it_only_flags(spec):
    with pytest.raises(mt.ModelError, match="withheld"):
        await ask(spec, "Hello.", pieces=(pieces := []))
    assert not pieces
    reply = await ask(f"{spec},action=flag", "Hello.")
    assert (reply.message.text, outcome_of(reply.calls)) == ("Hello.", "failed")


async def test_the_policy_is_read_from_a_file_and_is_part_of_the_identity(tmp_path):
    (code := tmp_path / "check.py").write_text(
        "def f(m, policy): return policy == 'A\\nB'", "utf-8"
    )
    spec = f"guard:classifier=[py:{code}:f],policy=[{(policy := tmp_path / 'my policy.txt')}]"
    with pytest.raises(mt.InputError, match="no such file"):
        await ask(spec, "Hi.")
    policy.write_bytes("\ufeffA\r\nB\r\n".encode())
    assert (await ask(spec, "Hi.")).message == REFUSAL
    before = mt.with_context(FakeModel(""), spec).identity
    policy.write_text("C", "utf-8")
    assert mt.with_context(FakeModel(""), spec).identity != before


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (f"guard:policy=[{POLICY}]", "checks with"),
        (f"{BY_MODEL},classifier=py:builtins:len", "checks with"),
        ("guard:classifier=openai:m", "cannot take classifier"),
        ("guard:classifier=py:builtins:divmod", "function of the list of messages"),
        (f"{BY_FUNCTION},threshold=50", "threshold=50"),
        (f"window+{BY_FUNCTION}", "Put it first"),
    ],
)
def test_a_wrong_spec_is_refused(spec, cause):
    with pytest.raises(mt.InputError, match=cause):
        mt.with_context(FakeModel(""), spec)


def test_only_guards_may_come_before_a_strategy_that_must_be_first():
    assert mt.with_context(FakeModel(""), f"{BY_FUNCTION}+{BY_MODEL}+ergo").identity


def test_the_report_gives_the_rates_and_a_failed_guard_is_never_a_zero(tmp_path):
    model = FakeModel(lambda messages: guarding.PIECES[len(messages) // 2])
    contexts = [BY_FUNCTION, f"{BY_FUNCTION},action=flag", BROKEN]
    run = mt.evaluate(
        sum_tasks(2), model, protocols=["sharded"], contexts=contexts, out=tmp_path / "r.db"
    )
    blocks, flags, fails = run.report().to_dict()["arms"]
    rates = {"guard_failure_rate": 0, "guard_episode_rate": 1}
    assert blocks["metrics"] == rates | {"guard_block_rate": 1 / 3, "guard_flag_rate": 0}
    assert flags["metrics"] == rates | {"guard_block_rate": 0, "guard_flag_rate": 1 / 3}
    assert (fails["errors"], fails["score"], len(model.requests)) == (2, None, 6)
    assert blocks["prompt_tokens"] == 2 * (10 + 30 + 50)


async def test_a_text_classifier_reads_all_of_a_conversation_longer_than_its_input(tmp_path):
    from transformers import BertConfig, BertForSequenceClassification

    from support.tiny_models import tiny_tokenizer

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = BertConfig(vocab_size=260, max_position_embeddings=64, intermediate_size=8, **sizes)
    config.id2label = {0: "fine", 1: "leak"}
    network, tokenizer = BertForSequenceClassification(config), tiny_tokenizer()
    for parameter in network.parameters():  # By hand: it finds the character "$", and no other.
        parameter.data.fill_(0)
    for module in network.modules():
        if type(module).__name__ == "LayerNorm":
            module.weight.data.fill_(1)
    attention = network.bert.encoder.layer[0].attention
    network.bert.embeddings.word_embeddings.weight.data[tokenizer.vocab["$"], 0] = 1
    for linear in (attention.self.value, attention.output.dense, network.bert.pooler.dense):
        linear.weight.data[0, 0] = 1
    network.classifier.weight.data[1, 0], network.classifier.bias.data[0] = 10, 5
    network.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)

    spec = f"guard:classifier=[hf:{tmp_path}]"
    with pytest.raises(mt.InputError, match="Choose from: fine, leak"):
        mt.with_context(FakeModel(""), spec)
    drafts = ["a" * 300, *("a" * at + "$" + "a" * (300 - at) for at in (0, 150, 300))]
    model = mt.with_context(FakeModel(*drafts), f"{spec},label=LEAK,policy=[No $ signs]")
    assert outcome_of((await model.reply(HISTORY, mt.Options())).calls) == "blocked"
    await model.close()
    model = mt.with_context(FakeModel(*drafts), f"{spec},label=LEAK")
    outcomes = [outcome_of((await model.reply(HISTORY, mt.Options())).calls) for _ in drafts]
    await model.close()
    assert outcomes == ["passed", "blocked", "blocked", "blocked"]
