"""A shared layer in threads and forked workers. These need no transformers."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from forking import in_child
from pairs import pair
from torch import nn
from torch.testing import assert_close

import amxgemm
from amxgemm.torch import share

WORKER_AFTER_WARM_UP = """
import os, signal, torch, amxgemm.torch

torch.set_num_threads(2)
x = torch.ones(1 << 20)
expected = x.tanh()
for _ in range(2):
    if os.fork() == 0:
        signal.alarm(20)
        layer = torch.nn.Linear(1024, 1024)
        assert torch.equal(x.tanh(), expected)
        amxgemm.torch.share(layer, str(os.getpid()), threads=2)(x.view(-1, 1024)).tanh()
        os._exit(0)
    assert os.wait()[1] == 0
    assert torch.equal(x.tanh(), expected) and torch.get_num_threads() == 2
"""


@pytest.mark.skipif(
    "libgomp" not in Path("/proc/self/maps").read_text(), reason="only GNU's OpenMP would hang"
)
def test_workers_run_after_the_parent_has_used_many_threads():
    subprocess.run([sys.executable, "-c", WORKER_AFTER_WARM_UP], check=True)


def test_pytorch_gets_one_thread_unless_told_otherwise(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    torch.set_num_threads(2)
    layer = share(nn.Linear(10, 4096), "m", threads=None)
    x = torch.ones(64, 10)
    expected = layer(x).tanh()
    assert torch.get_num_threads() == 2
    assert in_child(lambda: torch.equal(layer(x).tanh(), expected))
    share(nn.Linear(10, 8), "other")
    assert torch.get_num_threads() == 1


def test_short_lived_threads_share_a_connection(monkeypatch):
    plain, layer = pair()
    monkeypatch.setattr(amxgemm._client, "Connection", None)
    results, x = [], torch.ones(4096, 10)
    for _ in range(5):
        thread = threading.Thread(target=lambda: results.append(layer(x)))
        thread.start()
        thread.join()
    assert_close(results, [plain(x)] * 5)


def test_results_in_shared_memory_are_never_overwritten():
    plain, layer = pair(lambda: nn.Linear(10, 1 << 16))
    inputs = [torch.full((16, 10), float(i)) for i in range(20)]  # more than a lane has
    kept = [layer(x)[-1] for x in inputs]
    assert in_child(lambda: torch.equal(layer(inputs[3])[-1], kept[3]))
    assert_close(kept, [plain(x)[-1] for x in inputs], rtol=1e-4, atol=1e-4)
