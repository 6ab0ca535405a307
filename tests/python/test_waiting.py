"""Tickets, timeouts, signals and the GIL."""

import asyncio
import contextlib
import copy
import math
import os
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import amxgemm
from amxgemm import Op


@contextlib.contextmanager
def stopped(daemon):
    daemon.daemon.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, daemon.daemon.pid, os.WSTOPPED)
    try:
        yield
    finally:
        daemon.daemon.send_signal(signal.SIGCONT)


@pytest.fixture(autouse=True)
def interruptible():
    """A shell's background job ignores SIGINT, and Python then leaves it so."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def endless(client):
    """A list that would take the daemon's one thread many minutes."""
    weight = client.register(np.ones((4096, 4096), np.float32))
    return [Op(weight, client.zeros((2048, 4096)), client.zeros((2048, 4096)))] * 1024


def test_a_timeout_leaves_the_ticket_valid(client, endless):
    ticket = client.submit(endless)
    for timeout in 0, 0.06:
        with pytest.raises(TimeoutError, match="still running"):
            ticket.wait(timeout)
    with pytest.raises(amxgemm.InvalidError, match="timeout -1"):
        ticket.wait(-1)
    ticket.cancel()
    with pytest.raises(amxgemm.InvalidError, match="consumed"):
        ticket.wait()


def test_coroutines_await_tickets_beside_one_that_is_waited_for(client, whole, monkeypatch):
    monkeypatch.setattr(amxgemm._collector, "_POLL_SECONDS", 1000)  # so only events wake them
    w, inputs = whole(512, 512), whole(9, 64, 512)
    weight, outputs = client.register(w), np.empty_like(inputs)

    async def multiply(i):
        await client.submit([Op(weight, inputs[i], outputs[i])])
        assert_array_equal(outputs[i], inputs[i] @ w.T)

    async def serve():
        await asyncio.wait_for(asyncio.gather(*map(multiply, range(1, 9))), 60)

    ordinary = client.submit([Op(weight, inputs[0], outputs[0])])
    for _ in range(2):
        asyncio.run(serve())
    ordinary.wait()
    assert_array_equal(outputs[0], inputs[0] @ w.T)


def test_cancelling_a_task_cancels_its_ticket(client, endless):
    ticket = client.submit(endless)
    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(ticket, 0.05))
    with pytest.raises(amxgemm.InvalidError, match="consumed"):
        ticket.wait()


def test_an_awaited_ticket_raises_what_became_of_it(daemon, client, endless):
    async def serve():
        asyncio.get_running_loop().call_later(0.02, daemon.restart)
        await client.submit(endless)

    with pytest.raises((amxgemm.WorkLostError, amxgemm.NotFoundError)):
        asyncio.run(serve())


def test_ctrl_c_ends_a_wait(client, endless):
    ticket = client.submit(endless)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        ticket.wait(30)
    ticket.cancel()


def test_a_wait_that_ends_as_ctrl_c_arrives_can_be_repeated(daemon, client, endless, monkeypatch):
    def interrupt_and_resume():
        os.kill(os.getpid(), signal.SIGINT)
        daemon.daemon.send_signal(signal.SIGCONT)

    monkeypatch.setattr(amxgemm._ticket, "_SLICE_SECONDS", 60)
    op = endless[0]
    op.a[:] = 1
    ticket = client.submit([op])
    timer = threading.Timer(0.05, interrupt_and_resume)
    with stopped(daemon), pytest.raises(KeyboardInterrupt):
        timer.start()
        ticket.wait(60)
        timer.join()  # in case the op was over before the daemon stopped
    ticket.wait(0)
    assert_array_equal(op.out, 4096)


def test_another_thread_can_cancel_a_wait(client, endless):
    ticket = client.submit(endless)
    threading.Timer(0.02, ticket.cancel).start()
    with pytest.raises(amxgemm.InvalidError, match="consumed"):
        ticket.wait(30)


@pytest.mark.parametrize("is_awaited", [False, True])
def test_an_output_is_not_written_once_cancel_returns(client, is_awaited):
    weight = client.register(np.ones((1024, 1024), np.float32))
    a, out = client.zeros((256, 1024)), client.zeros((256, 1024))
    a[:] = 1
    ticket = client.submit([Op(weight, a, out)] * 1024)
    with ThreadPoolExecutor(1) as pool:
        if is_awaited:
            pool.submit(ticket.wait)
        while not out.any():
            time.sleep(0.001)
        ticket.cancel()
        out[:] = 7
    client.matmul(weight, a)  # time enough for a late write
    assert_array_equal(out, 7)


def test_other_threads_run_during_a_cancel(daemon, client, endless):
    ticket = client.submit(endless)
    resumed = threading.Event()

    def resume():
        resumed.set()
        daemon.daemon.send_signal(signal.SIGCONT)

    with stopped(daemon):
        threading.Timer(0.05, resume).start()
        ticket.cancel()
        assert resumed.is_set()


def test_calls_on_a_stalled_daemon_fail_and_it_writes_nothing_when_it_wakes(daemon, whole):
    client = amxgemm.connect(stall_timeout=0.5)
    w, a, out = whole(4, 8), client.zeros(8), client.zeros(4)
    a[:] = whole(8)
    weight = client.register(w, "w")
    other = copy.copy(client)  # it has the same options
    other.lookup("w")
    client.matmul(weight, a, out)
    with stopped(daemon):
        with pytest.raises(amxgemm.WorkLostError):
            client.matmul(weight, a, out)
        with pytest.raises(amxgemm.UnavailableError):
            other.lookup("w")
    out[:] = 7
    assert_array_equal(client.matmul(weight, a), w @ a)
    assert_array_equal(out, 7)
    assert_array_equal(client.matmul(weight, a, out), w @ a)


def test_a_wait_tells_a_stall_from_a_long_job(daemon):
    client = amxgemm.connect(stall_timeout=0.5)
    weight = client.register(np.ones((2048, 2048), np.float32))
    ticket = client.submit([Op(weight, *client.zeros((2, 2048, 2048)))] * 1024)
    with pytest.raises(amxgemm.StillRunningError):
        ticket.wait(0.8)
    with stopped(daemon), pytest.raises(amxgemm.WorkLostError):
        ticket.wait(20)


def test_an_infinite_stall_timeout_overrides_the_environment(daemon, whole, monkeypatch):
    monkeypatch.setenv("AMXGEMM_STALL_TIMEOUT_MS", "20")
    client = amxgemm.connect(stall_timeout=math.inf)
    weight = client.register(whole(4, 8), "w")
    with stopped(daemon):
        threading.Timer(0.2, daemon.daemon.send_signal, (signal.SIGCONT,)).start()
        assert client.lookup("w").id == weight.id


@pytest.mark.parametrize("seconds", [0, -1, math.nan, 1e30])
def test_a_bad_stall_timeout_is_named(seconds):
    with pytest.raises(amxgemm.InvalidError, match="stall_timeout"):
        amxgemm.connect(stall_timeout=seconds)


def test_other_threads_run_during_a_call(daemon, client, whole):
    w, a = whole(4, 8), whole(8)
    weight = client.register(w)
    with stopped(daemon):
        # Only Python code can let the call finish.
        threading.Timer(0.05, daemon.daemon.send_signal, (signal.SIGCONT,)).start()
        assert_array_equal(client.matmul(weight, a), w @ a)


def test_a_ticket_keeps_its_arrays_until_it_is_dropped(client, whole):
    w, a, c = whole(4, 8), whole(8), whole(4)
    expected, alive = w @ a, weakref.ref(a)
    ticket = client.submit([Op(client.register(w), a, c)])
    del a
    assert alive() is not None
    ticket.wait()
    ticket.wait(0)
    assert_array_equal(c, expected)
    del ticket
    assert alive() is None


def test_dropped_tickets_do_not_fill_the_queue(client, endless, whole):
    w, a = whole(4, 8), whole(8)
    for _ in range(65):  # a connection's queue holds 64 of these lists
        client.submit(endless)
    assert_array_equal(client.matmul(client.register(w), a), w @ a)


def test_a_crash_loses_work_that_cannot_be_repeated(daemon, client, endless):
    op = endless[0]
    ticket = client.submit([Op(op.weight, op.a, op.out, beta=1)] * 1024)
    daemon.restart()
    with pytest.raises(amxgemm.WorkLostError):
        ticket.wait()
