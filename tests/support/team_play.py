"""A program that forks two processes into a team, and prints what each saw as a line of JSON."""

import json
import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import accelerate  # noqa: F401  Imported once, before the fork.
import torch

from manyturn.core.errors import FatalError
from manyturn.training.scaling.team import Team


def play(rank):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    with Team.joined() as team:
        seen = {"team": [team.rank, team.size, team.device, team.leads]}
        seen["gathered"] = team.gather(team.share("abc"))
        seen["from_leader"] = team.gather(["x"] if team.leads else [])
        tensors = [torch.arange(2.0) * (rank + 1) for _ in range(5)]
        tensors.insert(1, torch.tensor(2**40 + rank))
        tensors.append((torch.arange(12.0) * (rank + 1)).view(3, 4).T)
        tensors[0].requires_grad_()
        with (
            patch("manyturn.training.scaling.team.BUCKET_BYTES", 24),
            patch("torch.distributed.all_reduce", wraps=torch.distributed.all_reduce) as sent,
            ThreadPoolExecutor(1) as thread,
        ):
            thread.submit(team.sum, tensors).result()
            team.sum([])
        seen["sums"] = [tensor.tolist() for tensor in tensors]
        seen["messages"] = [call.args[0].numel() for call in sent.call_args_list]
        seen["patience_days"] = team.on_cpu._get_backend(torch.device("cpu")).options._timeout.days
    try:
        with Team.joined() as team:
            seen["again"] = team.gather([rank])
            if rank:
                team.wait()
                print(json.dumps(seen), flush=True)
                os.kill(os.getpid(), signal.SIGKILL)
            team.wait()
            team.gather([])
    except FatalError as error:
        print(json.dumps(seen | {"error": str(error)}), flush=True)


if __name__ == "__main__":
    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=play, args=(rank,), daemon=True) for rank in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
