"""Gives each test a node of its own, and the manifests' pods to change as it likes."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from node import Node, manifest


@pytest.fixture(scope="session")
def shared_folder():
    """One that the users in the containers can enter, as pytest's own is not."""
    if os.geteuid() != 0:
        pytest.skip("running containers takes root")
    umask = os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="amxgemm-pods-", dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)
    os.umask(umask)


@pytest.fixture(scope="session")
def image_root(shared_folder):
    """A copy, since runc makes mount points in it."""
    return shutil.copytree(os.environ["AMXGEMM_IMAGE_ROOT"], shared_folder / "root", symlinks=True)


@pytest.fixture
def node(image_root, shared_folder):
    folder = Path(tempfile.mkdtemp(prefix="amxgemm-test-", dir=shared_folder))
    folder.chmod(0o755)
    node = Node(image_root, folder)
    yield node
    node.reboot()


@pytest.fixture
def daemon_set():
    return manifest("daemon.yaml", "DaemonSet")


@pytest.fixture
def daemon_pod(daemon_set):
    return daemon_set["spec"]["template"]["spec"]


@pytest.fixture
def client_pod():
    return manifest("client.yaml", "Pod")["spec"]
