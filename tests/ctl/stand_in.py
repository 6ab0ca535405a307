"""A stand-in for the daemon that gives scripted reports, for exact figures and rare states."""

import contextlib
import json
import socket
import struct
import threading
from dataclasses import dataclass, field

from service import Control
from wire import CLIENTS, DONE, HEADER, HELLO, LIST, METRICS, MODELS, OK, STATUS, UNSUPPORTED

PAGE_ITEMS = 7


def histogram(count=0, total=0):
    return {"bounds": [], "counts": [count], "sum": total}


def weight(number, name, **fields):
    shape = {"dtype": "f32", "n": 1, "k": 1, "packed_bytes": 4096}
    use = {"ops": 0, "rows": 0, "compute_ns": 0}
    return {"id": f"{number:016x}", "name": name, "owner": 0, **shape, **use, **fields}


def client(number, **fields):
    who = {"id": number, "pid": number, "uid": 0, "transport": "ring", "priority": 0}
    use = {"ops": 0, "rows": 0, "compute_ns": 0, "queued_ops": 0, "shared_bytes": 0}
    return who | use | fields


@dataclass
class Moment:
    """`status` has only what differs from a real daemon's. A report that is None is refused."""

    status: dict = field(default_factory=dict)
    metrics: dict = field(default_factory=dict)
    clients: list = field(default_factory=list)
    weights: list = field(default_factory=list)
    models: list = field(default_factory=list)


def page(name, items, body):
    if items is None:
        return None
    (first,) = struct.unpack("<Q", body)
    end = first + PAGE_ITEMS
    return {name: items[first:end], "next": end if end < len(items) else 0}


class StandIn(Control):
    def __init__(self, build, folder, real_status):
        super().__init__(build, folder)
        self.environment["AMXGEMM_TRANSPORT"] = "socket"
        self.real_status = real_status
        self.play(Moment())
        self.listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.listener.bind(str(self.socket))
        self.listener.listen()
        self.thread = threading.Thread(target=self.serve, daemon=True)

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.thread.join()
        self.listener.close()

    def play(self, *moments):
        """Each lasts for two requests for the status, as `top` makes for a sample."""
        for moment in moments:
            assert moment.status.keys() <= self.real_status.keys()
        self.moments, self.statuses = moments, 0

    def report(self, kind, body):
        moment = self.moments[min(self.statuses // 2, len(self.moments) - 1)]
        if kind == STATUS:
            self.statuses += 1
            return self.real_status | moment.status
        if kind == LIST:
            return page("weights", moment.weights, body)
        if kind == MODELS:
            return page("models", moment.models, body)
        if kind == CLIENTS:
            return page("clients", moment.clients, body)
        return moment.metrics if kind == METRICS else None

    def answer(self, packet):
        kind, _, tag = HEADER.unpack_from(packet)
        if kind == HELLO:
            return HEADER.pack(DONE, OK, tag) + struct.pack("<Q", 1)
        report = self.report(kind, packet[HEADER.size :])
        if report is None:
            return HEADER.pack(DONE, UNSUPPORTED, tag) + b"the stand-in has no such report"
        return HEADER.pack(DONE, OK, tag) + json.dumps(report).encode()

    def serve(self):
        while True:
            try:
                connection, _ = self.listener.accept()
            except OSError:
                return
            with connection, contextlib.suppress(ConnectionError):
                while packet := connection.recv(4096):
                    connection.send(self.answer(packet))
