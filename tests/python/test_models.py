"""Building, opening, listing and dropping models."""

import copy
import json
import os
import pickle
import time

import numpy as np
import pytest
from forking import FORK, in_child, start
from numpy.testing import assert_array_equal
from service import TIMEOUT_SECONDS

import amxgemm

ONES = np.ones(4, np.float32)


def publish(client, value, name="m", **options):
    """Every number in the model is `value`."""
    with client.build_model(name, **options) as draft:
        draft.add_weight("up", np.full((3, 4), value, np.float32))
        draft.add_weight("down", np.full((2, 4), value, np.float32))
        draft.add_tensor("bias", np.full(5000, value, np.float32))
        draft.add_metadata("config.json", json.dumps(value))


def values_in(client, model):
    products = [client.matmul(model[name], ONES / 4) for name in ("up", "down")]
    return {*np.concatenate([*products, model["bias"]]), json.loads(model.metadata["config.json"])}


def wait_until_empty(daemon):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while daemon.status()["packed_bytes"]:
        assert time.monotonic() < deadline


def test_a_model_is_a_mapping_with_metadata(client, whole):
    w, experts = whole(6, 64), whole(2, 5, 32)
    with client.build_model("é") as draft:
        draft.add_weight("w", w.T.copy(), layout="kn", store_as="bf16")
        draft.add_weight("experts", experts)
        draft.add_weight("q", w, store_as="s8", group_size=32, activation_bits=16)
        draft.add_tensor("norm", w[0])
        draft.add_metadata("config.json", "«{}»")
        draft.add_metadata("empty", b"")
    model = amxgemm.connect().open_model("é")
    assert (list(model), len(model)) == (["experts", "norm", "q", "w"], 4)
    assert dict(model.metadata) == {"config.json": "«{}»".encode(), "empty": b""}
    assert "config.json" not in model and "w" not in model.metadata and model.get("x") is None
    with pytest.raises(KeyError, match=r"use \.metadata"):
        model["config.json"]
    assert_array_equal(model["norm"], w[0])
    assert_array_equal(client.matmul(model["w"], w), w @ w.T)
    assert_array_equal(client.read_rows(model["experts"], range(10)), experts.reshape(10, 32))
    assert (model["q"].dtype, model["q"].group_size, model["q"].activation_bits) == ("s8", 32, 16)
    entry = model.entries["w"]
    assert (entry.kind, entry.shape, entry.type, entry.layout) == ("weight", (64, 6), "F32", "kn")
    assert client.lookup("é/w").content_hash == model["w"].content_hash


@pytest.mark.parametrize(
    "array",
    [
        np.array(2.5),
        np.float32(3),
        np.zeros((0, 3), np.float16),
        np.arange(24).reshape(2, 3, 4).T,
        np.arange(6, dtype=">u2"),
        np.arange(3_000_000) % 3 == 0,
        np.complex64([1j]),
    ],
    ids=lambda array: array.dtype.name,
)
def test_tensors_come_back_as_they_were(client, array):
    with client.build_model("m") as draft:
        draft.add_tensor("t", array)
    back = client.open_model("m")["t"]
    assert (back.dtype.name, back.shape) == (array.dtype.name, array.shape)
    assert_array_equal(back, array)


def test_nothing_is_seen_before_the_end_or_after_a_failure(daemon, client):
    with pytest.raises(ZeroDivisionError), client.build_model("m") as draft:
        draft.add_weight("w", ONES[None])
        assert client.list_models() == daemon.list() == []
        draft.add_metadata("x", str(1 / 0))
    assert client.list_models() == []
    wait_until_empty(daemon)


def test_listing_and_dropping(client):
    publish(client, 1, "a", prefix="")
    publish(client, 2, "b", public=True)
    a, b = sorted(client.list_models(), key=lambda info: info.name)
    assert (a.name, a.prefix, a.entries, a.public, a.owner) == ("a", "", 4, False, os.getuid())
    assert b == client.open_model("b").info and b.public
    client.drop_model("a")
    assert client.list_models() == [b]
    for call in client.open_model, client.drop_model:
        with pytest.raises(amxgemm.NotFoundError):
            call("a")


def test_other_content_needs_replace(client):
    publish(client, 1)
    version = client.open_model("m").version
    publish(client, 1)
    with pytest.raises(amxgemm.ExistsError):
        publish(client, 2)
    assert client.open_model("m").version == version
    publish(client, 2, replace=True)
    assert values_in(client, client.open_model("m")) == {2}


def test_extending(client):
    publish(client, 1)
    with client.build_model("m", extend=True) as draft:
        draft.add_tensor("more", ONES)
    assert list(client.open_model("m")) == ["bias", "down", "more", "up"]


def test_a_version_lasts_as_long_as_its_model_or_a_weight_from_it(daemon, client):
    publish(client, 1)
    with client.open_model("m") as old:
        publish(client, 2, replace=True)
        client.drop_model("m")
        assert values_in(client, old) == values_in(client, client.open_model("m", old.version))
        weight = old["up"]
    with pytest.raises(amxgemm.InvalidError, match="'m' is closed"):
        old["bias"]
    assert_array_equal(client.matmul(weight, ONES), [4, 4, 4])
    del weight
    wait_until_empty(daemon)


def test_a_transient_model_ends_with_its_holders(daemon, client):
    with client.build_model("m", transient=True) as draft:
        draft.add_weight("w", ONES[None])
    model = client.open_model("m")
    del draft
    assert [info.transient for info in client.list_models()] == [True]
    model.close()
    wait_until_empty(daemon)


def test_children_and_copies_have_the_same_version(client):
    publish(client, 1)
    model = client.open_model("m")
    publish(client, 2, replace=True)
    assert in_child(values_in, client, model) == {1}
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert values_in(client, twin) == {1}


def test_a_child_keeps_a_version_that_its_parent_lets_go(client):
    publish(client, 1)
    weights, barrier = [client.open_model("m")["up"]], FORK.Barrier(2, timeout=TIMEOUT_SECONDS)

    def child():
        before = client.matmul(weights[0], ONES)[0]
        barrier.wait()
        barrier.wait()
        return before, client.matmul(weights[0], ONES)[0]

    result = start(child)
    barrier.wait()
    weights.clear()
    publish(client, 2, replace=True)
    barrier.wait()
    assert result() == (4, 4)


def test_two_versions_are_never_mixed(client):
    publish(client, 0)
    started, finished = FORK.Barrier(3, timeout=TIMEOUT_SECONDS), FORK.Event()

    def reader():
        started.wait()
        seen = set()
        while not seen or not finished.is_set():
            seen.add(frozenset(values_in(client, client.open_model("m"))))
        return seen

    results = [start(reader) for _ in range(2)]
    started.wait()
    for value in range(1, 40):
        publish(client, value, replace=True)
    finished.set()
    assert {len(values) for result in results for values in result()} == {1}


def test_workers_recover_once_the_same_model_is_back(daemon, client):
    publish(client, 1)
    model = client.open_model("m")
    weight = model["up"]
    daemon.restart()
    publish(amxgemm.connect(), 2)
    with pytest.raises(amxgemm.NotFoundError):
        client.matmul(weight, ONES)
    publish(amxgemm.connect(), 1, replace=True)
    assert_array_equal(client.matmul(weight, ONES), [4, 4, 4])
    publish(amxgemm.connect(), 3, replace=True)  # so the version must be held again
    assert values_in(client, model) == {1}


def test_a_busy_connection_holds_the_version_for_an_idle_one_after_a_restart(daemon, client):
    publish(client, 1)
    weight, busy = client.open_model("m")["up"], amxgemm.connect()
    busy.matmul(weight, ONES)
    daemon.restart()
    for value in 1, 2:
        publish(amxgemm.connect(), value, replace=True)
        assert_array_equal(busy.matmul(weight, ONES), [4, 4, 4])


def test_a_draft_takes_a_weight_from_another_model(client):
    publish(client, 1)
    with client.build_model("tuned") as draft:
        draft.add_held("w", client.open_model("m")["up"], "F32", "kn")
    client.drop_model("m")
    tuned = client.open_model("tuned")
    assert tuned.entries["w"].shape == (4, 3)
    assert_array_equal(client.matmul(tuned["w"], ONES), [4, 4, 4])


def test_misuse(client):
    draft = client.build_model("m")
    draft.add_tensor("t", ONES)
    with pytest.raises(amxgemm.ExistsError):
        draft.add_metadata("t", "")
    with pytest.raises(amxgemm.UnsupportedError, match="x is object"):
        draft.add_tensor("x", np.array([None]))
    with pytest.raises(amxgemm.LimitError, match="9 dimensions"):
        draft.add_tensor("x", np.ones([1] * 9))
    with pytest.raises(amxgemm.InvalidError, match="zero byte"):
        draft.add_tensor("x\0y", ONES)

    def in_a_child():
        with pytest.raises(amxgemm.InvalidError, match="belongs to the process"):
            draft.publish()
        draft.discard()

    in_child(in_a_child)
    model = draft.publish()
    with pytest.raises(amxgemm.InvalidError, match="has been published"):
        draft.publish()
    with pytest.raises(amxgemm.InvalidError, match="is no weight"):
        model.weight("t")
    with pytest.raises(amxgemm.InvalidError, match="version 0 is not"):
        client.open_model("m", 0)
