"""Small models and tasks whose right and wrong answers are known."""

import inspect
import json
import re
import subprocess
import sys

import manyturn as mt
from manyturn.envs.catalogue import PROTOCOLS
from manyturn.envs.making import make_env
from manyturn.scorers import TaskScorer


class FakeModel:
    """Answers with each text or function of the messages in turn, and keeps its requests."""

    def __init__(self, *responses, identity="fake", name="fake"):
        self.responses, self.identity, self.name = responses, identity, name
        self.requests = []

    async def reply(self, messages, options):
        response = self.responses[min(len(self.requests), len(self.responses) - 1)]
        self.requests.append((messages, options))
        if callable(response):
            response = response(messages)
        if inspect.isawaitable(response):
            response = await response
        if isinstance(response, Exception):
            raise response
        message = mt.Message("assistant", response) if isinstance(response, str) else response
        usage = mt.Usage(10 * len(messages), 5)
        return mt.Reply.of_call(messages, options, message, usage=usage, model=self.name)


def add_up(texts):
    return f"The answer is {sum(int(n) for text in texts for n in re.findall(r'[0-9]+', text))}."


def remembers(messages):
    return add_up(message.text for message in messages if message.role == "user")


def forgets(messages):
    return add_up([messages[-1].text])


def sum_tasks(count):
    return [
        {
            "id": f"t{i}",
            "shards": ["How many pets have I?", f"I have {i + 2} cats.", "I have 1 dog."],
            "answer": str(i + 3),
        }
        for i in range(count)
    ]


def write_tasks(path, count):
    path.write_text("".join(json.dumps(task) + "\n" for task in sum_tasks(count)), "utf-8")
    return path


async def play(protocol, task, model, seed=0, user=None):
    env = make_env(PROTOCOLS.find(protocol), task, seed, TaskScorer(), user=user)
    return await mt.rollout(model, env, mt.Options(seed=seed))


def said(episode):
    return [message.text for message in episode.messages if message.role == "user"]


def start_cli(*arguments, **settings):
    command = [sys.executable, "-m", "manyturn", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    return subprocess.Popen(command, **pipes, **settings)
