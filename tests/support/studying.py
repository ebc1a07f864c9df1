"""Small files of conversations, and the examples that training makes of them."""

import json

from manyturn.models.local.chat import Chat
from manyturn.training.learning.loss import Loss
from manyturn.training.offline.dataset import Dataset
from manyturn.training.offline.reading import Reader
from manyturn.training.recipe_file import load_recipe
from support.tiny_models import tiny_tokenizer

UNREWARDED = ("sft", "user", "dpo", "dmpo", "segment-dpo", "kto", "distill", "self-distill")


def talk(*texts, first="user"):
    """Texts take turns, and a dict stands as it is."""
    roles = ("user", "assistant") if first == "user" else ("assistant", "user")
    return [
        {"role": roles[at % 2], "content": text} if isinstance(text, str) else text
        for at, text in enumerate(texts)
    ]


def write_lines(path, records):
    path.write_text("".join(json.dumps(each) + "\n" for each in records), "utf-8")
    return path


def chats(count):
    return [{"messages": talk(f"Keep {n}.", "Ok.", "Say it.", f"It is {n}.")} for n in range(count)]


def preferences(count):
    return [
        {
            "prompt": talk(f"Keep {n}."),
            "chosen": talk("Ok.", "Say it.", f"Yes {n}.", first="assistant"),
            "rejected": talk("No.", "Well?", "Zzz.", "Eh?", "Z.", first="assistant"),
        }
        for n in range(count)
    ]


def dataset_of(name, path, tokenizer=None, **settings):
    """All of the file, with none held out. `a__b` sets the key `a.b`."""
    dotted = {key.replace("__", "."): value for key, value in settings.items()}
    recipe = load_recipe(name, {"model": "hf:unused", "data": str(path)} | dotted)
    reader = Reader(recipe, Loss(recipe), Chat(tokenizer or tiny_tokenizer()), 2048)
    return Dataset(recipe, [each for _, each in reader.read(path) if each], [], reader)


def learnt(data, tokenizer=None, *, prompts=False):
    """For each side, the text of each row's targets, or else of its prompt."""
    decode = (tokenizer or tiny_tokenizer()).decode
    return [
        [
            decode(row.ids[: row.start] if prompts else row.ids[row.start :])
            for _, row in side.rows()
        ]
        for example in data.training
        for side in example.sides
    ]
