"""Tiny random chat models with a byte-level tokenizer, and what transformers makes of them."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

SPECIAL = ["<s>", "</s>", "<|start|>", "<|end|>"]
BOS, EOS, START, END = range(4)
TEMPLATE = (
    "{{ bos_token }}{% if tools %}{{ tools | tojson }}{% endif %}"
    "{% for m in messages %}"
    "{% if m.role == 'narrator' %}{{ raise_exception('no narrators') }}{% endif %}"
    "<|start|>{{ m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls %}{{ call.function.arguments | tojson }}{% endfor %}"
    "<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


def tiny_tokenizer(template=TEMPLATE):
    words = [*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({word: index for index, word in enumerate(words)}, []))
    backend.add_special_tokens(SPECIAL)
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", BOS)])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def save_tiny_model(folder, kind="llama", template=TEMPLATE, **settings):
    """Write a model to `folder`, and return it."""
    defaults = {
        "vocab_size": 260,
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "max_position_embeddings": 2048,
        "initializer_range": 0.3,  # Large enough for the reply to depend on the whole prompt.
        "bos_token_id": BOS,
        "eos_token_id": EOS,
        "pad_token_id": EOS,
    }
    given = {key: value for key, value in (defaults | settings).items() if value is not None}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **given)).eval()
    model.save_pretrained(folder)
    tiny_tokenizer(template).save_pretrained(folder)
    return model


def generate(model, prompt_ids, max_tokens, ends=(EOS, END)):
    """The greedy reply of transformers."""
    prompt = torch.tensor([prompt_ids])
    output = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        do_sample=False,
        max_new_tokens=max_tokens,
        eos_token_id=list(ends),
    )
    return tuple(output[0, len(prompt_ids) :].tolist())


@torch.no_grad()
def distribution(model, tokens):
    """What one plain forward pass predicts at each token of a reply."""
    logits = model(torch.tensor([tokens.prompt_ids + tokens.ids[:-1]])).logits
    return torch.distributions.Categorical(logits=logits[0, -len(tokens.ids) :])
