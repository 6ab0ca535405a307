"""Whole models under llama-cpp-python: their results, their one copy, and a daemon that fails."""

import contextlib
import functools
import shutil
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import small_models
from keeper import Keeper
from places import BUILD
from service import TIMEOUT_SECONDS, Control, serve, socket_folder
from small_models import DENSE_WEIGHTS, LAYERS, MIXTURE_WEIGHTS
from work import work_since
from worker import Worker

MIB = 1 << 20
IMPATIENT = {"AMXGEMM_STALL_TIMEOUT_MS": "1500"}


@functools.cache
def stock_logits(path):
    with Worker() as worker:
        return worker.open(path).logits()


def check(logits, path):
    """Both quantise activations to 8 bits, though not in the same way."""
    expected = stock_logits(path)
    errors = np.linalg.norm(logits - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert errors.max() < 0.06


def eventually(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextlib.contextmanager
def stalled(ctl):
    ctl.daemon.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        ctl.daemon.send_signal(signal.SIGCONT)


def cost_of_a_token(ctl, worker):
    before = work_since(ctl)
    worker.ask("tokens", 1)
    return work_since(ctl, before)


@pytest.mark.parametrize("options", [{}, {"flash_attn": True}, {"use_mmap": False}])
def test_a_dense_layer_takes_three_calls(ctl, dense, options):
    with Worker(ctl) as worker:
        check(worker.open(dense, **options).logits(), dense)
        assert cost_of_a_token(ctl, worker) == (3 * LAYERS + 1, DENSE_WEIGHTS)
        assert worker.warnings() == []


def test_a_layer_of_experts_is_one_op(ctl, mixture):
    with Worker(ctl) as worker:
        check(worker.open(mixture).logits(), mixture)
        assert len(ctl.list()) == MIXTURE_WEIGHTS
        assert cost_of_a_token(ctl, worker) == (4 * LAYERS + 1, 6 * LAYERS + 1)


def test_no_layers_offloaded_is_stock(ctl, dense):
    with Worker(ctl) as worker:
        assert np.array_equal(worker.open(dense, n_gpu_layers=0).logits(), stock_logits(dense))
        assert ctl.status()["packings"] == 0


def test_a_long_prompt_leaves_no_thread_to_spin(ctl, dense):
    tokens = 2048  # enough for ggml to look their embeddings up on several threads
    sizes = dict.fromkeys(["n_ctx", "n_batch", "n_ubatch"], tokens)
    with Worker(ctl) as worker:
        worker.open(dense, n_threads_batch=2, flash_attn=True, **sizes)
        threads = worker.figure("Threads")
        worker.ask("tokens", tokens)
        eventually(lambda: worker.figure("Threads") == threads)


# ---- Activations ----

ROOMY = {"n_ctx": 32768, "n_batch": 1024, "n_ubatch": 1024}
ROOM = 512 * MIB  # for attention's scores


def test_room_that_is_reserved_takes_no_memory(ctl, dense):
    with Worker(ctl) as worker:
        check(worker.open(dense, **ROOMY).logits(), dense)
        assert ctl.status()["shared_bytes"] > ROOM
        assert worker.figure("VmHWM") < ROOM / 2


def test_activations_are_shared_again_after_a_stall(ctl, dense):
    with Worker(ctl, **IMPATIENT) as worker:
        logits = worker.open(dense, **ROOMY).logits()
        with stalled(ctl):
            check(worker.logits(), dense)
        eventually(lambda: np.array_equal(worker.logits(), logits))
        assert ctl.status()["shared_bytes"] > ROOM
        assert worker.figure("VmRSS") < ROOM / 2


def test_a_context_made_while_the_daemon_is_away_shares_them_later(ctl, dense):
    with Worker(ctl) as worker:
        logits = worker.open(dense).logits()
        ctl.crash()
        check(worker.open(dense, **ROOMY).logits(), dense)
        ctl.restart()
        eventually(lambda: np.array_equal(worker.logits(), logits))
        assert ctl.status()["shared_bytes"] > ROOM


def test_activations_that_do_not_fit_are_copied(dense):
    with serve(BUILD, "--user-limit", "block-bytes=64M") as ctl, Worker(ctl) as worker:
        check(worker.open(dense, **ROOMY).logits(), dense)
        assert ctl.status()["weights"] == DENSE_WEIGHTS
        [warning] = worker.warnings()
        assert "activations will be copied" in warning


# ---- One copy ----


def test_processes_share_a_copy_until_the_last_leaves(ctl, dense, tmp_path):
    with Worker(ctl) as second:
        with Worker(ctl) as first:
            logits = first.open(dense).logits()
            same_content = shutil.copy(dense, tmp_path / "another name.gguf")
            assert np.array_equal(second.open(same_content).logits(), logits)
        eventually(lambda: ctl.status()["clients"] == 2)
        assert np.array_equal(second.logits(), logits)
        assert ctl.status()["packings"] == ctl.status()["weights"] == DENSE_WEIGHTS
    eventually(lambda: ctl.status()["weights"] == 0)


def test_one_process_may_open_a_model_twice(ctl, dense):
    with Worker(ctl) as worker:
        logits = worker.open(dense).logits()
        worker.open(dense).logits()
        worker.ask("close")
        assert np.array_equal(worker.logits(), logits)
        assert ctl.status()["packings"] == DENSE_WEIGHTS
        worker.ask("close")
        eventually(lambda: ctl.status()["weights"] == 0)


def test_the_file_is_not_left_resident(ctl, dense):
    with Worker(ctl) as worker:
        worker.open(dense).logits()
        maps = Path(f"/proc/{worker.process.pid}/smaps").read_text().split(str(dense))[1:]
        resident = sum(int(part.split("Rss:")[1].split()[0]) for part in maps) * 1024
        assert maps and resident < dense.stat().st_size * 0.75


def test_a_loaded_model_is_used_and_stays(ctl, mixture):
    ctl.run("load", mixture)
    packings = ctl.status()["packings"]
    with Worker(ctl) as worker:
        check(worker.open(mixture).logits(), mixture)
        assert ctl.status()["ops"] > 0 and ctl.status()["packings"] == packings
        worker.ask("close")
    assert len(ctl.models()) == 1


def test_another_model_with_the_same_names_is_never_used(ctl, dense, tmp_path):
    other = small_models.write(tmp_path / dense.name, experts=0, seed=1)
    ctl.run("load", dense)
    with Worker(ctl) as worker:
        logits = worker.open(dense).logits()
        ctl.run("load", "--replace", other)
        assert np.array_equal(worker.logits(), logits)
        worker.ask("close")
        assert np.array_equal(worker.open(dense).logits(), logits)


def test_a_forked_child_works_and_leaves_its_parent_alone(ctl, dense):
    with Worker(ctl) as worker:
        logits = worker.open(dense).logits()
        ops = ctl.status()["ops"]
        assert np.array_equal(worker.logits("logits_in_child"), logits)
        assert ctl.status()["ops"] == 2 * ops
        assert np.array_equal(worker.logits(), logits)
        assert ctl.status()["packings"] == DENSE_WEIGHTS


# ---- Trouble ----


def test_no_daemon_is_reported_once(dense):
    with socket_folder() as folder, Worker(Control(BUILD, folder)) as worker:
        assert np.array_equal(worker.open(dense).logits(), stock_logits(dense))
        [warning] = worker.warnings()
        assert "no daemon answers" in warning


def test_weights_that_do_not_fit_stay_on_the_cpu(dense):
    with serve(BUILD, "--memory-limit", "256K") as ctl, Worker(ctl) as worker:
        check(worker.open(dense).logits(), dense)
        assert 0 < ctl.status()["weights"] < DENSE_WEIGHTS and ctl.status()["ops"] > 0
        assert len(worker.warnings()) == 1


def test_a_restart_that_keeps_weights_changes_nothing(ctl, dense):
    with Keeper(ctl) as keeper, Worker(ctl) as worker:
        logits = worker.open(dense).logits()
        keeper.restart()
        assert np.array_equal(worker.logits(), logits)
        assert ctl.status()["packings"] == 0 and worker.warnings() == []


def test_lost_weights_are_sent_again(ctl, mixture):
    with Worker(ctl) as worker:
        logits = worker.open(mixture).logits()
        ctl.restart()
        check(worker.logits(), mixture)
        assert np.array_equal(worker.logits(), logits)
        assert ctl.status()["packings"] == MIXTURE_WEIGHTS


def test_the_cpu_stands_in_until_the_daemon_is_back(ctl, dense):
    with Worker(ctl) as worker:
        logits = worker.open(dense).logits()
        ctl.crash()
        check(worker.logits(), dense)
        check(worker.logits(), dense)
        assert sum("until the daemon is back" in line for line in worker.warnings()) == 1
        ctl.restart()
        eventually(lambda: np.array_equal(worker.logits(), logits))
        assert "amxgemm: the daemon is back" in worker.warnings()


def test_models_closed_while_the_daemon_is_away_leave_it(ctl, dense, mixture):
    with Worker(ctl, **IMPATIENT) as worker:
        logits = worker.open(dense).logits()
        worker.open(mixture).logits()
        with stalled(ctl):
            worker.ask("close")
        eventually(lambda: np.array_equal(worker.logits(), logits))
        assert ctl.status()["weights"] == DENSE_WEIGHTS

        with stalled(ctl):
            worker.ask("close")
        eventually(lambda: ctl.status()["weights"] == 0)  # though the process makes no more calls
        worker.open(dense)
        eventually(lambda: np.array_equal(worker.logits(), logits))


def test_kills_in_the_midst_of_work_give_no_wrong_result(ctl, mixture):
    def kill_repeatedly():
        for kill in range(20):
            time.sleep(0.01 * kill)
            ctl.restart()

    with Worker(ctl) as worker:
        check(worker.open(mixture).logits(), mixture)
        killer = threading.Thread(target=kill_repeatedly)
        killer.start()
        try:
            while killer.is_alive():
                check(worker.logits(), mixture)
        finally:
            killer.join()
