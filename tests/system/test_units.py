"""Activation, confinement, placement and configuration."""

import io
import re

import numpy as np
import pytest
from machine import CPUS_OF_NODE, parse_cpus
from node import as_user

PAGE_BYTES = 4096


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def test_systemd_finds_no_fault_in_the_units(machine):
    units = "amxgemmd@all.socket amxgemmd@0.socket amxgemmd@0.service amxgemm-load@0.service"
    assert machine.run(f"systemd-analyze verify --man=no {units} 2>&1") == ""


@pytest.mark.parametrize("unit", ["amxgemmd@0.service", "amxgemm-load@0.service"])
def test_the_exposure_is_low(machine, unit):
    report = machine.run(f"systemd-analyze security {unit}")
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1]) <= 2.5


def test_the_first_connection_starts_its_node_alone(nodes):
    assert [node.show("ActiveState") for node in nodes] == ["inactive", "inactive"]
    nodes[1].register("alice", 1, 64)
    assert [node.show("ActiveState") for node in nodes] == ["inactive", "active"]

    status = nodes[1].status()
    assert (status["pid"], status["keeping"]) == (nodes[1].pid(), True)
    assert nodes[1].show("StatusText") != ""
    assert nodes[1].machine.run(f"stat --format %U /proc/{status['pid']}") == "amxgemm"


def test_a_node_that_does_not_exist_gets_no_socket(machine):
    assert "Assertion failed" in machine.fail("systemctl start amxgemmd@2.socket")


def test_threads_and_weights_stay_on_their_node(machine, nodes):
    for node, cpus in zip(nodes, CPUS_OF_NODE, strict=True):
        # From the other node, so that the client's own placement cannot be the cause.
        far_cpu = min(CPUS_OF_NODE[1 - node.number])
        for weight in node.run("alice", f"taskset -c {far_cpu} ./client register 2 2048").split():
            node.run("alice", f"taskset -c {far_cpu} ./client multiply {weight}")
        status = node.status()
        assert (status["numa_node"], status["numa_bound"]) == (node.number, True)
        assert status["threads"] == len(cpus)

        masks = machine.run(f"grep -h Cpus_allowed_list /proc/{node.pid()}/task/*/status | cut -f2")
        assert set().union(*map(parse_cpus, masks.split())) == cpus

        mappings = machine.run(f"grep memfd:amxgemm-weight /proc/{node.pid()}/numa_maps")
        counts = re.findall(r" N(\d+)=(\d+)", mappings)
        assert {int(number) for number, _ in counts} == {node.number}
        assert sum(int(pages) for _, pages in counts) * PAGE_BYTES >= 2 * 2048 * 2048


def test_a_client_finds_the_daemon_of_its_own_node(machine, nodes):
    for node, cpus in zip(nodes, CPUS_OF_NODE, strict=True):
        client = as_user("alice", f"taskset -c {max(cpus)} ./client register 1 64")
        weight = machine.run(client)
        assert list(node.weights()) == [weight]


def test_a_nodes_options_follow_those_for_all(machine, nodes):
    machine.write("/etc/amxgemmd/amxgemmd.conf", b"AMXGEMMD_OPTIONS=--memory-limit 8M --threads 1")
    machine.write("/etc/amxgemmd/node1.conf", b"AMXGEMMD_NODE_OPTIONS=--memory-limit 16M")
    for node, limit in zip(nodes, [8 << 20, 16 << 20], strict=True):
        node.systemctl("start")
        status = node.status()
        assert (status["memory_limit"], status["threads"]) == (limit, 1)


def test_the_sandbox_allows_what_amx_and_onednn_need(machine, node):
    drop_in = f"/run/systemd/system/{node.service}.d/probe.conf"
    settings = "[Service]\nExecStartPre=/opt/test/probe\n"
    try:
        machine.write(drop_in, f"{settings}MemoryDenyWriteExecute=yes".encode())
        machine.fail(f"systemctl daemon-reload; systemctl start {node.service}")
        machine.write(drop_in, settings.encode())
        machine.run(f"systemctl daemon-reload; systemctl restart {node.service}")
    finally:
        machine.run(f"rm {drop_in}; systemctl daemon-reload")


def test_a_model_is_loaded_at_boot_for_every_user(machine, nodes):
    random = np.random.default_rng(1)
    w = random.integers(-128, 128, (40, 100), np.int8)
    a = random.integers(-128, 128, (3, 100), np.int8)
    machine.write("/srv/model/layer.npy", npy(w))
    machine.write("/srv/a.npy", npy(a))
    machine.write("/etc/amxgemmd/amxgemmd.conf", b"AMXGEMM_LOAD=/srv/model/layer.npy --prefix m/")
    machine.run("systemctl enable amxgemm-load@{0,1}.service")
    nodes[0].register("alice", 1, 64)
    machine.reboot()

    for node in nodes:
        assert [weight["name"] for weight in node.weights().values()] == ["m/layer"]
        c = f"/tmp/c{node.number}.npy"
        node.run("bob", f"amxgemmctl matmul m/layer /srv/a.npy {c} --output-type s32")
        assert np.array_equal(np.load(io.BytesIO(machine.read(c))), a.astype(int) @ w.T)

    # Only a stop loses the model, so a restart does not read it again.
    loader = "amxgemm-load@1.service"
    invocation = machine.show(loader, "InvocationID")
    nodes[1].systemctl("restart")
    assert machine.show(loader, "InvocationID") == invocation
    nodes[1].systemctl("stop")
    machine.run(f"systemctl restart {loader}")
    assert len(nodes[1].weights()) == 1
