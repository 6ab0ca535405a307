"""An emulated machine with two NUMA nodes, which runs shell commands through agent.sh."""

import base64
import select
import subprocess
import time

CPUS_OF_NODE = [{0, 1}, {2, 3}]
# It only turns a hang into a failure.
PATIENCE_SECONDS = 600
KERNEL_OPTIONS = (
    "root=/dev/nvme0n1 rw rootwait console=ttyS0 quiet panic=-1 systemd.wants=agent.service "
    "systemd.getty_auto=no"
)


def parse_cpus(text):
    ranges = [[int(end) for end in part.split("-")] for part in text.split(",")]
    return {cpu for ends in ranges for cpu in range(ends[0], ends[-1] + 1)}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.2)


class Machine:
    def __init__(self, cache):
        command = ["qemu-system-x86_64", "-nodefaults", "-display", "none", "-accel", "tcg"]
        command += ["-cpu", "max", "-smp", "4,sockets=2,cores=2", "-m", "2G"]
        for node, cpus in enumerate(CPUS_OF_NODE):
            command += ["-object", f"memory-backend-ram,id=ram{node},size=1G"]
            command += [
                "-numa",
                f"node,nodeid={node},cpus={min(cpus)}-{max(cpus)},memdev=ram{node}",
            ]
        command += ["-kernel", cache / "vmlinuz", "-append", KERNEL_OPTIONS]
        command += ["-drive", f"file={cache}/disk.img,format=raw,if=none,id=disk,snapshot=on"]
        command += ["-device", "nvme,drive=disk,serial=root"]
        command += ["-serial", f"file:{cache}/console.log", "-serial", "stdio"]
        self.qemu = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def close(self):
        self.qemu.kill()
        self.qemu.communicate()

    def send(self, script):
        self.qemu.stdin.write(base64.b64encode(script.encode()) + b"\n")
        self.qemu.stdin.flush()

    def receive(self):
        if not select.select([self.qemu.stdout], [], [], PATIENCE_SECONDS)[0]:
            self.qemu.kill()  # a late answer would be taken for the next command's
        line = self.qemu.stdout.readline()
        assert line, "the machine has hung or gone; see console.log"
        return line

    def await_boot(self):
        while not self.receive().endswith(b"ready\n"):
            pass
        self.run("systemctl is-system-running --wait || { systemctl --failed; false; }")

    def reboot(self):
        self.send("systemctl reboot; sleep infinity")
        self.await_boot()

    def attempt(self, script):
        self.send(script)
        status, *streams = self.receive().split(b",")
        out, err = (base64.b64decode(stream).decode(errors="replace") for stream in streams)
        return int(status), out.strip(), err.strip()

    def run(self, script):
        """Returns the output of a script that must succeed."""
        status, out, err = self.attempt(script)
        assert status == 0, f"{script}\n{out}\n{err}"
        return out

    def fail(self, script):
        """Returns the errors of a script that must fail."""
        status, out, err = self.attempt(script)
        assert status != 0, f"{script}\n{out}\n{err}"
        return err

    def write(self, path, content):
        encoded = base64.b64encode(content).decode()
        self.run(f"mkdir -p $(dirname {path}); base64 -d >{path} <<<'{encoded}'")

    def read(self, path):
        return base64.b64decode(self.run(f"base64 {path}"))

    def show(self, unit, name):
        return self.run(f"systemctl show --value --property {name} {unit}")
