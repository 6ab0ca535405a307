"""What systemd's descriptor store keeps, and what it loses."""

import contextlib

from machine import wait_until

# Twice as many as systemd's default start limit allows.
CRASHES = 10
# Past a service's default limit on open files. Many more would take minutes here, since systemd
# compares each new descriptor with all the others.
MANY_WEIGHTS = 1500


@contextlib.contextmanager
def keeping_everything(node):
    """The body must replace the daemon, and the new one must have every weight without packing."""
    weights = node.weights()
    assert weights
    node.await_stored(len(weights))
    pid = node.pid()
    yield pid
    node.await_successor(pid)
    status = node.status()
    assert (status["packings"], status["kept_weights"]) == (0, len(weights))
    assert node.weights() == weights
    node.await_stored(len(weights))


def test_kills_under_load(machine, node, load):
    for _ in range(3):
        with keeping_everything(node) as pid:
            machine.run(f"kill -KILL {pid}")
        load.await_progress()


def test_a_run_of_crashes_under_load(machine, node, load):
    with keeping_everything(node):
        machine.run(f"""
            until [ $(systemctl show --value --property NRestarts {node.service}) -ge {CRASHES} ]
            do
                systemctl kill --signal KILL {node.service} || true
                systemctl is-active amxgemmd@{node.number}.socket
            done
        """)
    load.await_progress()


def test_a_restart_under_load(node, load):
    with keeping_everything(node):
        node.systemctl("restart")
    load.await_progress()


def test_the_watchdog_under_load(machine, node, load):
    with keeping_everything(node) as pid:
        machine.run(f"kill -STOP {pid}")
    load.await_progress()
    assert "Watchdog timeout" in machine.run(f"journalctl --unit {node.service} --lines 30")


def test_an_upgrade_under_load(machine, nodes, node, load):
    with keeping_everything(node):
        machine.run("dpkg --install amxgemmd.deb")
    load.await_progress()
    assert machine.run(f"readlink /proc/{node.pid()}/exe") == "/usr/bin/amxgemmd"
    assert nodes[0].show("ActiveState") == "inactive"


def test_a_mistake_in_the_options_loses_nothing(machine, node):
    node.register("alice", 2, 64)
    with keeping_everything(node):
        machine.write("/etc/amxgemmd/node1.conf", b"AMXGEMMD_NODE_OPTIONS=--threads many")
        machine.fail(f"systemctl restart {node.service}")
        wait_until(lambda: int(node.show("NRestarts")) >= CRASHES)
        machine.run("rm /etc/amxgemmd/node1.conf")


def test_many_weights_are_kept(node):
    # Equal weights share a descriptor, and with a side of 1 there are only 256 different ones.
    node.run("alice", f"./client register {MANY_WEIGHTS} 2 >/dev/null")
    node.await_stored(MANY_WEIGHTS)
    node.systemctl("restart")
    status = node.status()
    assert (status["packings"], status["weights"]) == (0, MANY_WEIGHTS)


def test_a_dropped_weight_leaves_the_store(node):
    first, second, third = node.register("alice", 3, 64)
    node.await_stored(3)
    node.run("alice", f"./client drop {first}")
    node.await_stored(2)
    node.systemctl("restart")
    assert set(node.weights()) == {second, third}

    # This daemon did not store it, and must still know what systemd calls it.
    node.run("alice", f"./client drop {second}")
    node.await_stored(1)
    node.systemctl("restart")
    assert set(node.weights()) == {third}


def test_a_stop_loses_the_weights_but_not_the_socket(node):
    node.register("alice", 1, 64)
    node.await_stored(1)
    node.systemctl("stop")
    node.await_stored(0)
    assert node.weights() == {}
