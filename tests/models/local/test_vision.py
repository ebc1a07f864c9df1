import asyncio
import io

import pytest
import torch
import transformers as hf
from PIL import Image

import manyturn as mt
from manyturn.core.media import data_of, image_part, parts_of
from manyturn.core.pixels import opened
from manyturn.models.local import loading, vision
from support.media import audio, image, picture, words
from support.tiny_models import END, EOS, save_tiny_model, tiny_tokenizer

TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|start|>{{ m.role }}\n{% for part in m.content %}"
    "{% if part.type == 'image' %}<image>{% else %}{{ part.text }}{% endif %}{% endfor %}<|end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
GREEDY = mt.Options(temperature=0, max_tokens=8, logprobs=0)
A, B = image(1, size=(40, 24)), image(2)


def save(folder, kind):
    """A tiny random model of this kind, and its processor."""
    tokenizer = tiny_tokenizer(None)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<image>"]})
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "initializer_range": 0.3}
    text = sizes | {"model_type": "llama", "vocab_size": 264, "pad_token_id": EOS}
    eye = sizes | {"image_size": 16, "patch_size": 4}
    shared = {"text_config": text, "image_token_id": tokenizer.convert_tokens_to_ids("<image>")}
    if kind == "idefics3":
        pixels = hf.Idefics3ImageProcessorPil(
            size={"longest_edge": 32}, max_image_size={"longest_edge": 16}
        )
        processor = hf.Idefics3Processor(pixels, tokenizer, 4, TEMPLATE)
        config = hf.Idefics3Config(vision_config=eye, scale_factor=2, pad_token_id=EOS, **shared)
    else:
        pixels = hf.CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size=16)
        processor = hf.LlavaProcessor(
            pixels, tokenizer, 4, "default", TEMPLATE, num_additional_image_tokens=1
        )
        config = hf.LlavaConfig(vision_config=eye | {"model_type": "clip_vision_model"}, **shared)
    torch.manual_seed(0)
    model = hf.AutoModelForImageTextToText.from_config(config).eval()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


def reference(model, processor, messages, max_tokens=8, ends=(EOS, END), **options):
    """The prompt and the greedy reply of transformers, which reads every image anew."""
    conversation = [
        {
            "role": message.role,
            "content": [p if "text" in p else {"type": "image"} for p in parts_of(message)],
        }
        for message in messages
    ]
    parts = [part for message in messages for part in parts_of(message) if "text" not in part]
    inputs = processor(
        text=processor.apply_chat_template(conversation, add_generation_prompt=True),
        images=[Image.open(io.BytesIO(data_of(part))) for part in parts] or None,
        add_special_tokens=False,
        return_tensors="pt",
        **options,
    )
    output = model.generate(
        **inputs, do_sample=False, max_new_tokens=max_tokens, eos_token_id=list(ends)
    )[0].tolist()
    size = inputs["input_ids"].shape[1]
    return tuple(output[:size]), tuple(output[size:])


def ids_of(reply):
    return reply.calls[0].tokens.prompt_ids, reply.calls[0].tokens.ids


@pytest.fixture(scope="module", params=["idefics3", "llava"])
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return folder, *save(folder, request.param)


@pytest.fixture
def encoded(monkeypatch):
    seen = []
    monkeypatch.setattr(vision, "opened", lambda data: seen.append(data) or opened(data))
    return seen


@pytest.mark.parametrize("batched", [True, False])
async def test_replies_are_those_of_transformers_and_each_image_is_encoded_once(
    saved, encoded, batched, monkeypatch
):
    if not batched:
        monkeypatch.setattr(loading.PackedModel, "adopt", lambda model: None)
    folder, *theirs = saved
    model, history, read = mt.load_model(f"hf:{folder}"), [], 0
    for said in ("Hi.", (A, words("See?")), "And?", (words("Or"), B, A), "Well?"):
        history.append(mt.Message("user", said))
        reply = await model.reply(history, GREEDY)
        assert ids_of(reply) == reference(*theirs, history)
        assert reply.calls[0].usage.cached_tokens >= read * batched
        read = reply.calls[0].usage.prompt_tokens
        history.append(mt.Message("assistant", "Yes."))
    await model.close()
    assert encoded == [data_of(A), data_of(B)]


async def test_the_cache_tells_images_apart_even_when_it_keeps_only_one(saved, monkeypatch):
    monkeypatch.setattr(vision, "MAX_KEPT_BYTES", 0)
    folder, *theirs = saved
    model = mt.load_model(f"hf:{folder}")
    asked = [[mt.Message("user", (image(seed), words("?")))] for seed in (3, 4, 5, 3)]
    replies = await asyncio.gather(*(model.reply(each, GREEDY) for each in asked))
    await model.close()
    assert list(map(ids_of, replies)) == [reference(*theirs, each) for each in asked]
    assert len({reply.calls[0].tokens.logprobs for reply in replies[:3]}) == 3


async def test_what_cannot_be_seen_is_refused_and_the_model_goes_on(saved):
    model = mt.load_model(f"hf:{saved[0]}")
    address = {"type": "image_url", "image_url": {"url": "https://example.invalid/a.png"}}
    for part, complaint in [
        (address, "fetches no address"),
        (image_part(picture()[:60]), "damaged"),
        (audio(), "input_audio.*transcribe"),
    ]:
        with pytest.raises(mt.InputError, match=complaint):
            await model.reply([mt.Message("user", (A, part))], GREEDY)
    call = mt.Message.from_dict(
        {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "look"}}]}
    )
    spelt = [mt.Message("user", "<image>"), call, mt.Message("tool", (B,), tool_call_id="c")]
    shown = await model.reply([mt.Message("user", (B,))], GREEDY)
    token = saved[1].config.image_token_id
    assert ids_of(await model.reply(spelt, GREEDY))[0].count(token) == ids_of(shown)[0].count(token)
    await model.close()


@pytest.mark.parametrize("kind", ["image", "audio"])
def test_a_text_model_leaves_a_task_with_media_unscored_and_says_why(tmp_path, kind):
    save_tiny_model(tmp_path / "m")
    task = {"prompt": "What?", "answer": "x", kind: A if kind == "image" else audio()}
    run = mt.evaluate([task], f"hf:{tmp_path / 'm'}", protocols=["full"], out=tmp_path / "r.db")
    (episode,) = run.episodes()
    assert episode.status == "error" and "cannot read a part of type" in episode.ending.reason


def test_an_image_is_seen_upright_and_on_white():
    clear = Image.new("RGBA", (4, 2), (0, 0, 0, 0))
    (exif := Image.Exif())[274] = 6
    clear.save(file := io.BytesIO(), "PNG", exif=exif)
    seen = opened(file.getvalue())
    assert (seen.size, seen.getpixel((0, 0))) == ((2, 4), (255, 255, 255))
