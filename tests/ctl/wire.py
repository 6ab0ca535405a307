"""A little of proto/wire.h, for tests that play the daemon or a client that stays connected."""

import fcntl
import os
import socket
import struct

HEADER = struct.Struct("<IIQ")
HELLO, ATTACH, REGISTER, STRIP = 1, 20, 27, 5
STATUS, LIST, METRICS, CLIENTS, MODELS, DONE = 13, 14, 24, 25, 37, 0x100
OK, UNSUPPORTED = 0, 2
F32 = 1
TRANSIENT = 4
SEGMENT, SEGMENT_BYTES = 1, 4096


class Client:
    def __init__(self, ctl):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.socket.connect(str(ctl.socket))
        self.call(HELLO, struct.pack("<II", 1, 1))
        zeroes = os.memfd_create("zeroes", os.MFD_ALLOW_SEALING)
        os.ftruncate(zeroes, SEGMENT_BYTES)
        fcntl.fcntl(zeroes, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        self.call(ATTACH, struct.pack("<QQQ", SEGMENT, SEGMENT_BYTES, 0), [zeroes])
        os.close(zeroes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def call(self, kind, body, descriptors=()):
        socket.send_fds(self.socket, [HEADER.pack(kind, 0, 1) + body], descriptors)
        reply = self.socket.recv(4096)
        assert HEADER.unpack_from(reply)[1] == OK, reply
        return reply[HEADER.size :]

    def register(self, name, flags=0):
        """A 1 x 1 weight. An empty name leaves it unnamed."""
        offer = struct.pack("<qqII16s8x", 1, 1, F32, flags, b"any hash") + name.encode()
        _, upload = struct.unpack("<QQ", self.call(REGISTER, offer))
        self.call(STRIP, struct.pack("<QqqQQq", upload, 0, 1, SEGMENT, 0, 0))
