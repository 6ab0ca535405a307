"""A load publishes all of one version, or changes nothing."""

import contextlib
import io
import mmap
import os
import signal
import tempfile
import termios
import time
from pathlib import Path

import numpy as np
import pytest
from formats import matrix, safetensors, save
from numpy.testing import assert_array_equal
from service import ALICE, user


def version(seed, count=3):
    return {f"w{i}": matrix(64, 64, seed=100 * seed + i) for i in range(count)}


def is_writing_to_stderr(process):
    return Path(f"/proc/{process.pid}/syscall").read_text().startswith("1 0x2 ")


@contextlib.contextmanager
def stalled_load(ctl, *arguments, **options):
    """A load that waits in its first progress line, on a terminal stopped as by Ctrl-S.

    Gives the process, and a function that lets it end with some status and gives its stderr.
    """
    master, slave = os.openpty()
    termios.tcflow(slave, termios.TCOOFF)
    process = ctl.start(
        "load",
        *arguments,
        stderr=slave,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **options,
    )

    def finish(status):
        termios.tcflow(slave, termios.TCOON)
        ctl.finish(process, status)
        os.write(slave, b"\0")
        shown = b""
        while not shown.endswith(b"\0"):
            shown += os.read(master, 4096)
        return shown.decode()

    try:
        while process.poll() is None and not is_writing_to_stderr(process):
            time.sleep(0.001)
        yield process, finish
    finally:
        process.kill()
        os.close(slave)
        os.close(master)


@pytest.mark.parametrize("options", [[], ["--replace"]])
@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({"big": matrix(600, 600)}, "--memory-limit"),
        ({"huge": np.array([[1e300]])}, "1e+300 is too large for f32"),
    ],
)
def test_a_failed_load_changes_nothing(small_ctl, tmp_path, options, last, message):
    small_ctl.run("load", save(tmp_path / "old", version(0)), "--name=m")
    before = small_ctl.models(), small_ctl.weights()
    new = save(tmp_path / "new", version(len(options), 4) | last)
    error = small_ctl.fail("load", new, "--name=m", *options)
    assert message in error
    assert "Nothing was changed" in error
    assert (small_ctl.models(), small_ctl.weights()) == before
    assert_array_equal(small_ctl.read("m/w0"), version(0)["w0"])


def test_other_content_needs_replace(ctl, tmp_path):
    ctl.run("load", save(tmp_path / "old", version(0)))
    assert "--replace" in ctl.fail("load", save(tmp_path / "new", version(1, 4)))
    assert list(ctl.models()) == ["old"]


def test_the_memory_limit_is_told_with_the_whole_need(small_ctl, tmp_path):
    model = save(tmp_path / "m", {f"w{i}": matrix(512, 512, seed=i) for i in range(12)})
    assert "needs about 6.0 MiB in all" in small_ctl.fail("load", model, "--store-as=f16")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_load_takes_nothing_from_another(ctl, tmp_path, number):
    model = save(tmp_path / "model", version(0, 60))
    with stalled_load(ctl, model) as (process, finish):
        assert "60 weights" in ctl.run("load", model).stdout
        process.send_signal(number)
        finish(-number if number == signal.SIGKILL else 1)
    assert len(ctl.weights()) == 60


def test_an_interrupted_replacement_leaves_the_old_version(ctl, tmp_path):
    ctl.run("load", save(tmp_path / "model", version(0)))
    with stalled_load(ctl, save(tmp_path / "model", version(1)), "--replace") as (process, finish):
        process.terminate()
        assert "interrupted by SIGTERM" in finish(1)
    assert_array_equal(ctl.read("w0"), version(0)["w0"])


def test_a_reader_keeps_its_version_through_a_replacement(ctl, tmp_path):
    """The reader waits on its full pipe, with most of the rows still to fetch."""
    old, new = ({"w": matrix(2048, 256, seed=seed)} for seed in range(2))
    ctl.run("load", save(tmp_path / "m", old))
    reader = ctl.start("read", "--model=m", "w", "/dev/stdout")
    start = reader.stdout.buffer.read(1)
    ctl.run("load", save(tmp_path / "m", new), "--replace")
    assert ctl.models()["m"]["older_versions"] == 1
    assert_array_equal(np.load(io.BytesIO(start + reader.stdout.buffer.read())), old["w"])
    ctl.finish(reader)
    assert_array_equal(ctl.read("w"), new["w"])


def test_loads_at_once_all_succeed(ctl, tmp_path):
    model = save(tmp_path / "model", version(0, 60))
    for process in [ctl.start("load", model) for _ in range(4)]:
        assert "60 weights" in ctl.finish(process).stdout
    assert {name: model["weights"] for name, model in ctl.models().items()} == {"model": 60}


def test_a_name_that_is_taken_meanwhile_is_left_alone(ctl, tmp_path):
    (tmp_path / "other").mkdir()
    with stalled_load(ctl, save(tmp_path / "m", version(0)), "--replace") as (_, finish):
        ctl.run("load", save(tmp_path / "other/m", {"x": matrix(2, 2)}))
        finish(0)
    assert {name: model["weights"] for name, model in ctl.models().items()} == {"m": 1, "m-2": 3}


def overwrite(path):
    times = path.stat()
    with path.open("r+b") as file:
        file.write(safetensors(version(1)))
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


CHANGES = {
    "overwritten": overwrite,
    "cut off": lambda path: os.truncate(path, 100),
    "replaced": lambda path: save(path.with_name("new"), version(1)).rename(path),
    "config edited": lambda path: path.with_name("config.json").write_text("[]"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_file_that_changes_fails_its_load(ctl, tmp_path, change):
    model = save(tmp_path / "model.safetensors", version(0))
    (tmp_path / "config.json").write_text("{}")
    with stalled_load(ctl, tmp_path) as (_, finish):
        CHANGES[change](model)
        assert "changed while it was being read" in finish(1)
    assert (ctl.models(), ctl.weights()) == ({}, {})


@pytest.fixture(params=["/var/tmp", "/dev/shm"])
def shared_model(request):
    """A checkpoint that anybody may read, on a disk or in memory."""
    with tempfile.TemporaryDirectory(dir=request.param) as folder:
        Path(folder).chmod(0o755)
        model = save(Path(folder, "model.safetensors"), version(0))
        model.chmod(0o644)
        yield model


def map_for_writing(path):
    """Reading it all leaves the pages writable in a tmpfs, and writing does on a disk."""
    with path.open("r+b") as file:
        mapping = mmap.mmap(file.fileno(), 0)
    mapping[:] = mapping[:]
    return mapping


@pytest.mark.parametrize("reader", [{}, user(ALICE)], ids=["owner", "another"])
@pytest.mark.parametrize("is_mapped_first", [True, False])
def test_a_write_through_a_mapping_fails_the_load(ctl, shared_model, reader, is_mapped_first):
    if reader:
        ctl.admit_other_users()
    mapping = map_for_writing(shared_model) if is_mapped_first else None
    with stalled_load(ctl, shared_model, **reader) as (_, finish):
        with mapping or map_for_writing(shared_model) as mapped:
            mapped[:] = safetensors(version(1))
        assert "changed while it was being read" in finish(1)
    assert ctl.models() == {}


def test_a_mapping_that_is_not_written_to_does_not(ctl, shared_model):
    with map_for_writing(shared_model):
        ctl.run("load", shared_model)
    assert_array_equal(ctl.read("w2"), version(0)["w2"])


def test_a_load_outlasts_a_restart_of_the_daemon(ctl, tmp_path):
    with stalled_load(ctl, save(tmp_path / "model", version(0))) as (_, finish):
        ctl.restart()
        finish(0)
    assert list(ctl.weights()) == list(version(0))
