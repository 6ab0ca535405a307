"""One daemon on both nodes: its threads, its weights' pages, and moving them between the ways."""

import re
import struct

import pytest
from machine import CPUS_OF_NODE, parse_cpus, wait_until
from node import Node, as_user

PAGE_BYTES = 4096
# Of 6.25 MiB, so that there is a huge page on either side of the one that the cut falls in.
SIDE = 2560
PAGES = SIDE * SIDE // PAGE_BYTES
STATE = "--state-dir /var/lib/amxgemmd/node1"


@pytest.fixture
def spanning(machine):
    machine.run("systemctl stop amxgemmd@{0,1}.socket; systemctl start amxgemmd@all.socket")
    return Node(machine, "all")


def count_pages(node):
    """For each weight, its pages on node 0 and on node 1."""
    lines = node.machine.run(f"grep memfd:amxgemm-weight /proc/{node.pid()}/numa_maps").splitlines()
    counts = [dict(re.findall(r" N(\d)=(\d+)", line)) for line in lines]
    return [(int(count.get("0", 0)), int(count.get("1", 0))) for count in counts]


def find_nodes(node):
    """The node of each page of the one weight, from its physical address."""
    machine, pid = node.machine, node.pid()
    start = int(machine.run(f"grep memfd:amxgemm-weight /proc/{pid}/maps").split("-")[0], 16)
    machine.run(f"dd if=/proc/{pid}/pagemap of=/tmp/map bs=8 skip={start >> 12} count={PAGES}")
    frames = [entry % 2**55 for entry in struct.unpack(f"{PAGES}Q", machine.read("/tmp/map"))]
    return [int(frame * PAGE_BYTES >= 2**30) for frame in frames]


def assert_split(node):
    """The label puts the cut just into one more page."""
    assert find_nodes(node) == [0] * (PAGES // 2 + 1) + [1] * (PAGES // 2 - 1)
    status = node.status()
    assert status["numa_misplaced_bytes"] == 0
    huge = node.machine.run(f"grep ShmemPmdMapped /proc/{node.pid()}/smaps_rollup").split()[1]
    assert status["huge_bytes"] == int(huge) << 10 == 4 << 20


def restart_with(node, options):
    node.machine.write("/etc/amxgemmd/node1.conf", f"AMXGEMMD_NODE_OPTIONS={options}".encode())
    node.systemctl("restart")
    wait_until(lambda: node.status()["unchecked_weights"] == 0)
    assert node.status()["packings"] == 0


def test_clients_on_every_node_find_it_and_each_node_has_its_workers(machine, spanning):
    for cpus in CPUS_OF_NODE:
        machine.run(as_user("alice", f"taskset -c {min(cpus)} ./client register 1 64"))
    status = spanning.status()
    assert (status["numa_nodes"], status["numa_threads"]) == ("0-1", {"0": 2, "1": 2})
    assert (status["numa_bound"], status["weights"]) == (True, 1)
    assert status["budget_bytes"] > 3 << 29

    masks = machine.run(f"grep -h Cpus_allowed_list /proc/{spanning.pid()}/task/*/status | cut -f2")
    pinned = [min(cpus) for cpus in map(parse_cpus, masks.split()) if len(cpus) == 1]
    assert sorted(pinned) == [0, 1, 2, 3]


def test_a_large_weight_is_split_in_order(spanning):
    spanning.register("alice", 1, SIDE)
    assert_split(spanning)
    spanning.run("alice", f"./client check 1 {SIDE}")


def test_small_weights_are_whole_and_shared_evenly(spanning):
    spanning.register("alice", 12, 640)
    homes = [(first > 0, second > 0) for first, second in count_pages(spanning)]
    assert sorted(homes) == [(False, True)] * 6 + [(True, False)] * 6
    status = spanning.status()
    assert (status["numa_misplaced_bytes"], status["huge_bytes"]) == (0, 4 << 20)
    spanning.run("alice", "./client check 12 640")


def test_kept_weights_move_between_the_two_ways(node):
    node.register("alice", 1, SIDE)
    assert set(find_nodes(node)) == {1}
    restart_with(node, "--numa-node all")
    assert_split(node)
    node.run("alice", f"./client check 1 {SIDE}")

    restart_with(node, "--numa-node 0")
    assert set(find_nodes(node)) == {0}
    node.run("alice", f"./client check 1 {SIDE}")


def test_a_state_folder_serves_either_way(node):
    restart_with(node, STATE)
    node.register("alice", 1, SIDE)
    node.systemctl("stop")
    restart_with(node, f"{STATE} --numa-node 0,1")
    assert_split(node)
    node.run("alice", f"./client check 1 {SIDE}")
