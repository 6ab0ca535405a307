"""Boots one machine for all the tests, and gives each the package as just installed and enabled."""

import os
from pathlib import Path

import pytest
from load import Load
from machine import CPUS_OF_NODE, Machine
from node import Node


@pytest.fixture(scope="session")
def booted():
    machine = Machine(Path(os.environ["AMXGEMM_SYSTEM"]))
    try:
        machine.await_boot()
        machine.run("""
            dpkg --install amxgemmd.deb
            useradd --groups amxgemm alice
            useradd --groups amxgemm bob
            useradd outsider
        """)
        yield machine
    finally:
        machine.close()


@pytest.fixture
def machine(booted):
    booted.run("""
        [ -e /usr/bin/amxgemmd ] || dpkg --install amxgemmd.deb
        systemctl stop 'amxgemm-load@*' 'amxgemmd@*'
        rm -f /etc/amxgemmd/*.conf /etc/systemd/system/*.wants/amxgemm-load@*
        rm -rf /var/lib/amxgemmd/*
        systemctl enable --no-reload amxgemmd@{0,1}.socket
        systemctl start amxgemmd@{0,1}.socket
        journalctl --quiet --lines 1 --cursor-file /var/tmp/cursor
    """)
    yield booted
    # pytest shows this if the test has failed.
    print(booted.run("journalctl --quiet --cursor-file /var/tmp/cursor | tail -n 60"))


@pytest.fixture
def nodes(machine):
    return [Node(machine, number) for number in range(len(CPUS_OF_NODE))]


@pytest.fixture
def node(nodes):
    """Not the first, which is where a mistake would land by default."""
    return nodes[1]


@pytest.fixture
def load(node):
    load = Load(node)
    try:
        load.await_progress()
        yield load
    finally:
        load.stop()
