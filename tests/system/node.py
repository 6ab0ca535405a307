"""One NUMA node's instance of the service, as its operator and its users see it."""

import json

from machine import wait_until

IDENTITY = ["name", "owner", "dtype", "n", "k", "packed_bytes", "damaged"]


def as_user(user, command):
    return f"setpriv --reuid {user} --regid {user} --init-groups {command}"


class Node:
    def __init__(self, machine, number):
        self.machine = machine
        self.number = number
        self.service = f"amxgemmd@{number}.service"
        self.socket = f"/run/amxgemmd/node{number}.sock"

    def command(self, user, command):
        return as_user(user, f"env AMXGEMM_SOCKET={self.socket} {command}")

    def run(self, user, command):
        return self.machine.run(self.command(user, command))

    def fail(self, user, command):
        return self.machine.fail(self.command(user, command))

    def show(self, name):
        return self.machine.show(self.service, name)

    def systemctl(self, verb):
        self.machine.run(f"systemctl {verb} {self.service}")

    def pid(self):
        return int(self.show("MainPID"))

    def status(self):
        return json.loads(self.run("root", "amxgemmctl status --json"))

    def weights(self, user="root"):
        """By ID, without the figures of their use."""
        listed = json.loads(self.run(user, "amxgemmctl list --json"))
        return {weight["id"]: {field: weight[field] for field in IDENTITY} for weight in listed}

    def register(self, user, count, side):
        """Returns the IDs."""
        return self.run(user, f"./client register {count} {side}").split()

    def await_stored(self, count):
        """Beside so many weights, the store has the table of their names."""
        wait_until(lambda: int(self.show("NFileDescriptorStore")) == count + (count > 0))

    def await_successor(self, pid):
        wait_until(lambda: self.pid() not in (0, pid) and self.show("SubState") == "running")
