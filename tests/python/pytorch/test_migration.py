"""Models that release 1.0's share() left in a daemon, as loose weights and two records."""

import json

import numpy as np
import pytest
import torch
from forking import FORK, start
from small_models import perceptron

import amxgemm
from amxgemm.torch import report, share, unshare

X = torch.linspace(-1, 1, 32)
TENSORS = {
    "0.weight": "shared nk torch.float32 [64, 32]",
    "0.bias": "local torch.float32 [64]",
    "1.weight": "local torch.float32 [64]",
    "1.bias": "local torch.float32 [64]",
    "2.weight": "shared nk torch.float32 [8, 64]",
}


def share_as_released(client, store_as=None, *, finish=True):
    def put(path, data):
        rows = np.frombuffer(data.ljust((len(data) // 256 + 1) * 256, b"\0"), np.int8)
        client.register(rows.reshape(-1, 256), f"m/{path}")

    options = {"store_as": str(store_as), "group_size": "0"}
    put(".claim", json.dumps({"options": options, "tensors": TENSORS}).encode())
    for path, tensor in perceptron().state_dict().items():
        if TENSORS[path].startswith("shared"):
            client.register(tensor, f"m/{path}", store_as=store_as)
        else:
            put(path, tensor.numpy().tobytes())
    hashes = {
        path: f"hashed to {client.lookup(f'm/{path}').content_hash.hex()}" for path in TENSORS
    }
    if finish:
        put(".seal", json.dumps({"origin": {"the class": "Sequential"}, "hashes": hashes}).encode())


def without_values():
    with torch.device("meta"):
        return perceptron()


@pytest.mark.parametrize("store_as", [None, "s8"])
def test_it_becomes_the_model_that_sharing_makes_today(daemon, client, store_as):
    expected = share(perceptron(), "m", store_as=store_as)(X).tolist()
    models = client.list_models()
    daemon.restart()
    share_as_released(client, store_as)
    in_use, barrier = client.lookup("m/2.weight"), FORK.Barrier(4)

    def worker(build):
        model = build()
        barrier.wait()
        return share(model, "m", store_as=store_as)(X).tolist()

    results = [start(worker, build) for build in [without_values] * 3 + [perceptron]]
    assert [result() for result in results] == [expected] * 4
    assert client.list_models() == models
    assert sorted(daemon.weights()) == ["m/0.weight", "m/2.weight"]
    assert client.lookup("m/2.weight").id == in_use.id
    client.drop_model("m")
    assert daemon.list() == []


@pytest.mark.filterwarnings("ignore:.*are in the daemon")
def test_what_it_left_local_stays_so(client, monkeypatch):
    """It moved no subclass of nn.Linear."""
    monkeypatch.setitem(TENSORS, "2.weight", "local torch.float32 [8, 64]")
    share_as_released(client)
    for model in perceptron(), without_values():
        torch.testing.assert_close(share(model, "m")(X), perceptron()(X))
        assert list(report(model).moved) == ["0.weight"]


def test_replacing_it_leaves_nothing_of_it(daemon, client):
    share_as_released(client)
    share(perceptron(seed=1), "m", replace=True)
    assert sorted(daemon.weights()) == ["m/0.weight", "m/2.weight"]


def test_one_that_was_altered_is_refused(client):
    share_as_released(client)
    client.register(torch.ones(8, 64), "m/2.weight", replace=True)
    with pytest.raises(amxgemm.ExistsError, match="2.weight has been replaced"):
        share(without_values(), "m")


@pytest.mark.parametrize("finish", [True, False])
def test_it_can_be_unshared(daemon, client, finish):
    share_as_released(client, finish=finish)
    unshare("m")
    assert daemon.list() == []
