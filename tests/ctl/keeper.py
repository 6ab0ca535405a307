"""A stand-in for systemd's descriptor store, which can damage what it keeps."""

import fcntl
import os
import select
import socket
import threading

FIRST_DESCRIPTOR = 3
SEALS = fcntl.F_SEAL_SEAL | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW
SEAL_FUTURE_WRITE = 0x10
PAYLOAD_OFFSET = 1152
DTYPE_OFFSET, U8 = 80, 5  # the type of a model's table, and of other plain bytes


def sealed(data):
    descriptor = os.memfd_create("kept", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    os.write(descriptor, data)
    fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, SEALS | SEAL_FUTURE_WRITE)
    return descriptor


def copy(descriptor, damage):
    """Damages only weights, which are sealed and longer than their labels."""
    if damage and os.fstat(descriptor).st_size > PAYLOAD_OFFSET:
        data = bytearray(os.pread(descriptor, 1 << 20, 0))
        if fcntl.fcntl(descriptor, fcntl.F_GET_SEALS) & SEAL_FUTURE_WRITE:
            data[PAYLOAD_OFFSET] ^= data[DTYPE_OFFSET] != U8
            return sealed(data)
    return os.dup(descriptor)


class Keeper:
    """Restarts a service's daemon under itself, and reads its messages on a thread."""

    def __init__(self, service):
        self.service = service
        self.kept = {}
        self.lock = threading.Lock()
        self.listener = threading.Thread(target=self.listen)
        self.inbox = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.inbox.bind(str(service.folder / "notify"))

    def __enter__(self):
        self.listener.start()
        self.restart()
        return self

    def __exit__(self, *_):
        self.inbox.shutdown(socket.SHUT_RD)
        self.listener.join()
        self.inbox.close()
        for descriptor in self.kept.values():
            os.close(descriptor)

    def listen(self) -> None:
        while select.select([self.inbox], [], []) and self.collect():
            pass

    def collect(self) -> bool:
        """Takes in all that has been sent, and returns whether more can come."""
        with self.lock:
            while select.select([self.inbox], [], [], 0)[0]:
                message, descriptors, _, _ = socket.recv_fds(self.inbox, 4096, 1)
                if not message:
                    return False
                fields = dict(line.split("=", 1) for line in message.decode().splitlines())
                if "FDNAME" in fields and fields["FDNAME"] in self.kept:
                    os.close(self.kept.pop(fields["FDNAME"]))
                for descriptor in descriptors:
                    self.kept[fields["FDNAME"]] = descriptor
        return True

    def restart(self, damage=False):
        self.service.crash()
        self.collect()
        with self.lock:
            kept = {name: copy(descriptor, damage) for name, descriptor in self.kept.items()}
        descriptors = list(kept.values())
        moves = (f"{to}<&{source}" for to, source in enumerate(descriptors, FIRST_DESCRIPTOR))
        script = f'LISTEN_PID=$$ exec "$@" {" ".join(moves)}'
        environment = {"NOTIFY_SOCKET": self.inbox.getsockname()}
        if descriptors:
            environment |= {
                "LISTEN_FDS": str(len(descriptors)),
                "LISTEN_FDNAMES": ":".join(kept),
            }
        self.service.restart(
            ["bash", "-c", script, "-"], env=os.environ | environment, pass_fds=descriptors
        )
        for descriptor in descriptors:
            os.close(descriptor)
        self.service.await_checks()
