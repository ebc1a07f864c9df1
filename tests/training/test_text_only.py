import json

import pytest

import manyturn as mt
from support.media import audio, image, words
from support.tiny_jobs import tiny_recipe


@pytest.mark.parametrize("part", [image(), audio()], ids=["an image", "audio"])
def test_tasks_and_conversations_with_media_are_refused(tiny, tmp_path, part, request):
    holds = f"holds {request.node.callspec.id}"
    recipe = tiny_recipe(tiny, tmp_path)
    task = {"id": "seen", "prompt": "What?", "answer": "x", "attachments": [[part]]}
    (tmp_path / "tasks.jsonl").write_text(json.dumps(task), "utf-8")
    with pytest.raises(mt.InputError, match=f"text only, and the task 'seen' {holds}"):
        mt.train(recipe, out=tmp_path / "played")
    said = [{"role": "user", "content": [part, words("?")]}, {"role": "assistant", "content": "A"}]
    (tmp_path / "chats.jsonl").write_text(json.dumps({"messages": said}), "utf-8")
    recipe = {"model": recipe["model"], "data": str(tmp_path / "chats.jsonl"), "loss": "sft"}
    with pytest.raises(mt.InputError, match=f"chats.jsonl.*text only, and an episode {holds}"):
        mt.train(recipe, out=tmp_path / "read")
