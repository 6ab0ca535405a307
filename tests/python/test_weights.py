"""Registering, finding, reading and dropping weights."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import amxgemm


def test_a_name_is_shared_until_it_is_unregistered(client, whole):
    w = whole(5, 7)
    weight = client.register(w, "é")
    other = amxgemm.connect()
    found = other.lookup("é")
    assert (found.id, found.n, found.k, found.dtype) == (weight.id, 5, 7, "f32")
    assert other.register(w, "é") == weight
    other.unregister(found)
    with pytest.raises(amxgemm.NotFoundError, match="é"):
        client.lookup("é")


def test_other_content_needs_replace(client, whole):
    weight, new = client.register(whole(5, 7), "w"), whole(5, 7)
    before = client.lookup("w").content_hash
    with pytest.raises(amxgemm.ExistsError):
        client.register(new, "w")
    assert client.register(new, "w", replace=True) == weight
    assert client.lookup("w").content_hash != before
    assert_array_equal(client.read_rows(weight, range(5)), new)


@pytest.mark.parametrize(("public", "transient"), [(False, True), (True, False)])
def test_flags(client, whole, public, transient):
    client.register(whole(2, 2), "w", public=public, transient=transient)
    found = client.lookup("w")
    assert (found.public, found.transient) == (public, transient)


@pytest.mark.parametrize("rows", [3, [], [[4, 0], [0, 2]], np.arange(5, dtype=np.uint8)[::-2]])
def test_rows_are_read_as_numpy_would(client, whole, rows):
    w = whole(5, 7)
    assert_array_equal(client.read_rows(client.register(w), rows), w[np.asarray(rows, int)])


@pytest.mark.parametrize(
    ("store_as", "group_size", "error"),
    [("bf16", 0, 2**-8), ("f16", 0, 2**-11), ("s8", 0, 1 / 250), ("s8", 32, 1 / 250)],
)
def test_store_as(client, store_as, group_size, error):
    w = np.random.default_rng(2).uniform(-1, 1, (40, 96)).astype(np.float32)
    weight = client.register(w, "w", store_as=store_as, group_size=group_size)
    found = client.lookup("w")
    assert (weight.dtype, found.dtype, found.group_size) == (store_as, store_as, group_size)
    assert 0 < np.abs(client.read_rows(weight, range(40)) - w).max() <= error


def test_s4_is_closer_than_sixteen_levels_across_each_group(client):
    w = np.random.default_rng(2).standard_normal((200, 96), np.float32)
    errors = client.read_rows(client.register(w, store_as="s4", group_size=32), range(200)) - w
    steps = np.ptp(w.reshape(-1, 32), axis=1) / 15
    assert np.mean(errors**2) < 0.95 * np.mean(steps**2 / 12)


@pytest.mark.parametrize(
    ("store_as", "asked", "group_size"), [("s4", None, 32), ("s4", 0, 0), ("s8", None, 0)]
)
def test_s4_has_groups_of_32_unless_told_otherwise(client, whole, store_as, asked, group_size):
    options = {} if asked is None else {"group_size": asked}
    client.register(whole(3, 100), "w", store_as=store_as, **options)
    assert client.lookup("w").group_size == group_size


def test_s8_with_a_scale_for_each_channel_becomes_s4_in_groups_of_32(client, whole):
    q, scales, zeros = whole(3, 100, dtype=np.int8), whole(3), whole(3, dtype=np.int8)
    weight = client.register(q, "w", store_as="s4", scales=scales, zero_points=zeros)
    values = (q - zeros[:, None]) * scales[:, None]
    expected = client.register(values, store_as="s4", group_size=32)
    assert client.lookup("w").group_size == 32
    assert_array_equal(client.read_rows(weight, range(3)), client.read_rows(expected, range(3)))


def test_data_that_is_s4_already_keeps_its_scale_for_each_channel(client, whole):
    data, scales = np.full((3, 50), 0x11, np.uint8), whole(3)
    weight = client.register(data, "w", s4_columns=100, store_as="s4", scales=scales)
    assert client.lookup("w").group_size == 0
    assert_array_equal(client.read_rows(weight, range(3)), np.outer(scales, np.ones(100)))


@pytest.mark.parametrize("is_s4", [False, True])
def test_ready_quantised_groups(client, whole, is_s4):
    q, scales, zeros = whole(6, 71, dtype=np.int8), whole(6, 3), whole(6, 3, dtype=np.int8)
    nibbles = np.pad(q, ((0, 0), (0, 1))).view(np.uint8) & 15
    data, columns = (nibbles[:, ::2] | nibbles[:, 1::2] << 4, 71) if is_s4 else (q, None)
    weight = client.register(
        data, s4_columns=columns, group_size=32, scales=scales, zero_points=zeros
    )
    group = np.arange(71) // 32
    assert_array_equal(client.read_rows(weight, range(6)), (q - zeros[:, group]) * scales[:, group])


def test_scattered_groups(client, whole):
    q, scales = whole(6, 96, dtype=np.int8), whole(6, 3)
    group = np.arange(96, dtype=np.int32) % 3
    weight = client.register(q, group_size=32, scales=scales, group_index=group)
    assert_array_equal(client.read_rows(weight, range(6)), q * scales[:, group])


@pytest.mark.parametrize(("bits", "is_exact"), [(8, False), (16, True)])
def test_activation_bits(client, whole, bits, is_exact):
    q, a = whole(6, 64, dtype=np.int8), whole(2, 64)
    weight = client.register(q, "w", activation_bits=bits)
    assert client.lookup("w").activation_bits == bits
    assert np.array_equal(client.matmul(weight, a), a @ q.T) == is_exact


def test_fp8_from_its_bytes(client):
    codes, scales = np.array([[0x38, 0xC4, 0x01, 0x7E]], np.uint8), np.array([3], np.float32)
    weight = client.register(codes, bytes_of="fp8", scales=scales)
    assert weight.dtype == "fp8"
    assert_array_equal(client.read_rows(weight, 0), [3, -9, 3 / 512, 3 * 448])


def test_a_gguf_type_is_registered_from_its_blocks(client):
    levels = np.arange(-96, 96, dtype=np.int8).reshape(3, 2, 32)
    scales = np.full((3, 2, 1), 0.5, np.float16)
    blocks = np.concatenate([scales.view(np.uint8), levels.view(np.uint8)], axis=2).reshape(3, -1)
    weight = client.register(blocks, bytes_of="q8_0")
    assert (weight.n, weight.k, weight.dtype) == (3, 64, "q8_0")
    assert_array_equal(client.read_rows(weight, range(3)), levels.reshape(3, -1) / 2)
    with pytest.raises(amxgemm.InvalidError, match="68 bytes is not whole q4_0 blocks of 18"):
        client.register(blocks, bytes_of="q4_0")
    with pytest.raises(amxgemm.UnsupportedError, match="with bytes_of"):
        client.register(blocks)
