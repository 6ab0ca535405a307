"""GGUF files that the gguf package would not write: unusual ones, and damaged ones."""

import struct

import numpy as np
import pytest
from formats import matrix
from numpy.testing import assert_array_equal

UINT8, UINT32, STRING, ARRAY, UINT64 = 0, 4, 8, 9, 10
F32, Q4_0, Q8_0, Q6_K, FUTURE = 0, 2, 8, 14, 99


def string(text):
    return struct.pack("<Q", len(text)) + text


def pair(key, kind, value):
    return string(key) + struct.pack("<I", kind) + value


def number(key, value):
    return pair(key, UINT32, struct.pack("<I", value))


def array(kind, length, items=b""):
    return struct.pack("<IQ", kind, length) + items


def entry(name=b"w", shape=(2, 3), kind=F32, offset=0):
    fields = struct.pack(f"<I{len(shape)}QIQ", len(shape), *reversed(shape), kind, offset)
    return string(name) + fields


def header(entries, pairs=(), version=3):
    counts = struct.pack("<IQQ", version, len(entries), len(pairs))
    return b"".join([b"GGUF", counts, *pairs, *entries])


def file(entries, data, pairs=(), version=3, alignment=32):
    start = header(entries, pairs, version)
    return start + bytes(-len(start) % alignment) + data


W = matrix(2, 3)
DATA = W.tobytes()
PADDED = DATA.ljust(32, b"\0")
MODEL = file([entry()], DATA)


def with_pairs(*pairs):
    return file([entry()], DATA, pairs)


UNUSUAL = {
    "version 2": file([entry()], PADDED, version=2),
    "no last padding": MODEL,
    "alignment of 24": file(
        [entry(b"v", [1]), entry(offset=24)],
        bytes(24) + DATA,
        [pair(b"general.alignment", UINT64, struct.pack("<Q", 24))],
        alignment=24,
    ),
    "entries out of order": file([entry(offset=32), entry(b"v", [1])], bytes(32) + DATA),
    "empty tensor": file([entry(), entry(b"none", (0, 32), Q8_0)], DATA),
    "future type first": file([entry(b"new", kind=FUTURE), entry(offset=64)], bytes(64) + DATA),
    "future type last": file([entry(), entry(b"new", kind=FUTURE, offset=32)], PADDED + bytes(99)),
    "empty values": with_pairs(pair(b"", STRING, string(b"")), pair(b"a", ARRAY, array(ARRAY, 0))),
    "deep arrays": with_pairs(pair(b"deep", ARRAY, array(ARRAY, 1) * 200_000 + array(UINT8, 0))),
    "merged from parts": with_pairs(number(b"split.no", 0), number(b"split.count", 0)),
}


@pytest.mark.parametrize("case", UNUSUAL)
def test_an_unusual_file_loads(ctl, tmp_path, case):
    (tmp_path / "model").write_bytes(UNUSUAL[case])
    assert "loaded 1 weight" in ctl.run("load", tmp_path / "model", "--only=!(new)").stdout
    assert_array_equal(ctl.read("w"), W)


DAMAGED = {
    "before GGUF": (b"tjgg\3\0\0\0" + bytes(32), "a GGML file"),
    "version 1": (file([entry()], DATA, version=1), "version 1 is not supported; 2 and 3 are"),
    "version 4": (file([entry()], DATA, version=4), "version 4 is not supported"),
    "only a vocabulary": (header([], [number(b"a", 1)]), "holds no tensors"),
    "only a future type": (file([entry(kind=FUTURE)], DATA), "its type number 99 cannot be"),
    "cut in the data": (MODEL[:-1], f"{len(MODEL) - 1} bytes, and its header needs {len(MODEL)}"),
    "cut in a later tensor": (
        file([entry(), entry(b"k", (1, 256), Q6_K, 32)], PADDED + bytes(209)),
        "the file is cut off",
    ),
    "appended to": (file([entry()], PADDED + b"\0"), "appended"),
    "too many tensors": (MODEL[:8] + struct.pack("<Q", 2**63) + MODEL[16:], "header is damaged"),
    "too many pairs": (MODEL[:16] + struct.pack("<Q", 2**63) + MODEL[24:], "header is damaged"),
    "value type": (with_pairs(pair(b"a", 13, b"")), 'metadata "a": 13 is not a type of value'),
    "long string": (with_pairs(pair(b"a", STRING, b"\xff" * 8)), 'metadata "a": the file is cut'),
    "long array": (with_pairs(pair(b"a", ARRAY, array(UINT64, 2**61))), f"{2**61} x 8 more"),
    "alignment of 0": (with_pairs(number(b"general.alignment", 0)), "general.alignment is 0"),
    "alignment of 12": (with_pairs(number(b"general.alignment", 12)), "general.alignment is 12"),
    "alignment as text": (
        with_pairs(pair(b"general.alignment", STRING, string(b"32"))),
        "it has type string, but must be a whole number",
    ),
    "part 3 of 2": (with_pairs(number(b"split.no", 2), number(b"split.count", 2)), "split.no is 2"),
    "zero in a name": (file([entry(b"w\0x")], DATA), "name has a zero byte"),
    "latin-1 name": (file([entry(b"caf\xe9")], DATA), r'"caf\xe9" is not UTF-8'),
    "repeated name": (file([entry(), entry(offset=32)], PADDED * 2), 'two tensors are named "w"'),
    "negative shape": (file([entry(shape=(2**64 - 1, 1))], DATA), "negative dimension"),
    "overflowing shape": (file([entry(shape=(2**32, 2**32))], b""), "too large"),
    "part of a block": (file([entry(shape=(2, 16), kind=Q4_0)], bytes(18)), "in blocks of 32"),
    "unaligned": (file([entry(offset=4)], bytes(4) + DATA), "not a multiple of the alignment, 32"),
    "overflowing offset": (file([entry(offset=2**64 - 32)], DATA), "beyond any file"),
    "overlap": (file([entry(b"v"), entry()], DATA), "an overlap"),
    "gap": (file([entry(offset=32)], PADDED * 2), "starts at offset 32, not 0, which makes a gap"),
}


@pytest.mark.parametrize("case", DAMAGED)
def test_the_message_names_the_file_and_the_cause(empty_ctl, tmp_path, case):
    content, cause = DAMAGED[case]
    assert cause in empty_ctl.fail_to_load(tmp_path / "model.gguf", content)


def test_a_file_that_stops_anywhere_is_cut_off(empty_ctl, tmp_path):
    content = with_pairs(pair(b"a", ARRAY, array(STRING, 1, string(b"b"))))
    for length in range(1, len(content)):
        (tmp_path / "model.gguf").write_bytes(content[:length])
        assert "the file is cut off" in empty_ctl.fail("load", tmp_path / "model.gguf"), length


def test_parts_must_hold_as_many_tensors_as_they_promise(empty_ctl, tmp_path):
    for index, name in enumerate([b"v", b"w"]):
        split = {b"split.no": index, b"split.count": 2, b"split.tensors.count": 3}
        content = file([entry(name)], DATA, [number(*item) for item in split.items()])
        (tmp_path / f"m-{index + 1:05}-of-00002.gguf").write_bytes(content)
    assert "should have 3 tensors, but its parts hold 2" in empty_ctl.fail("load", tmp_path)


def test_q4_0_has_its_first_half_in_the_low_nibbles_and_adds_8(ctl, tmp_path):
    block = np.float16(-0.5).tobytes() + bytes([0xF0, 0x79]) + bytes([0x88] * 14)
    (tmp_path / "model").write_bytes(file([entry(shape=(1, 32), kind=Q4_0)], block))
    ctl.run("load", tmp_path / "model")
    assert ctl.read("w").tolist() == [[4, -0.5, *[0] * 14, -3.5, 0.5, *[0] * 14]]
