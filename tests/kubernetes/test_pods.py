"""The manifests' own commands, probes, users and mounts, on the image's files."""

import copy
import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from node import FIRST_MAPPED_USER, containers_of, documented, eventually, image_environment
from prometheus_client.parser import text_string_to_metric_families
from safetensors.numpy import save_file

CHECKPOINT = "/srv/models/SmolLM2-135M-Instruct/model.safetensors"
WEIGHTS = [f"model.layers.0.mlp.{name}_proj.weight" for name in ("up", "down")]
KILLED = 128 + signal.SIGKILL


def write_checkpoint(node, seed, path=CHECKPOINT):
    """Every one has the same size and time of modification."""
    generator = np.random.default_rng(seed)
    tensors = {name: generator.standard_normal((512, 1024), np.float32) for name in WEIGHTS}
    path = node.host(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, path)
    path.chmod(0o644)
    os.utime(path, (0, 0))


@pytest.fixture(autouse=True)
def checkpoint(node):
    write_checkpoint(node, seed=1)


def report(container, command):
    return json.loads(container.output("amxgemmctl", command, "--json"))


def assert_serves(node, client_pod):
    assert "results checked" in node.start_pod(client_pod)["worker"].wait()


def start_as_client(node, client_pod, *command):
    containers_of(client_pod)["worker"]["command"] = command
    return node.start_container(client_pod, "worker")


def test_the_daemon_is_confined_and_serves_the_sockets_group(node, daemon_pod, client_pod):
    daemon = node.start_pod(daemon_pod)["daemon"]
    assert daemon.passes("readinessProbe") and daemon.passes("livenessProbe")
    assert_serves(node, client_pod)

    process = daemon.output("cat", "/proc/1/status")
    assert "Uid:\t9470\t" in process and "CapPrm:\t0000000000000000" in process
    assert "Seccomp:\t2" in process
    assert "Read-only" in daemon.execute("touch", "/usr/bin/x").stderr
    assert report(daemon, "status")["pid"] == 1

    del client_pod["securityContext"]["supplementalGroups"]
    assert "Permission denied" in node.start_container(client_pod, "worker").wait(status=1)


def test_it_is_ready_only_with_its_model_and_live_only_while_it_answers(node, daemon_pod):
    node.start_container(daemon_pod, "folders").wait()
    daemon = node.start_container(daemon_pod, "daemon")
    assert daemon.passes("livenessProbe") and not daemon.passes("readinessProbe")

    node.host(CHECKPOINT).write_bytes(b"<html>")
    assert "model.safetensors" in node.start_container(daemon_pod, "load").wait(status=1)
    assert daemon.passes("livenessProbe") and not daemon.passes("readinessProbe")

    daemon.signal("STOP")
    assert not daemon.passes("livenessProbe")


def test_after_a_kill_the_model_comes_from_the_state_folder(node, daemon_pod, client_pod):
    daemon = node.start_pod(daemon_pod)["daemon"]
    before = report(daemon, "models")
    daemon.signal("KILL")
    daemon.wait(KILLED)
    node.host(CHECKPOINT).unlink()

    daemon = node.start_container(daemon_pod, "daemon")
    assert daemon.passes("readinessProbe")
    assert_serves(node, client_pod)
    assert report(daemon, "models")[0]["version"] == before[0]["version"]
    assert report(daemon, "status")["packings"] == 0


def test_a_new_pod_loads_only_what_has_changed_or_is_damaged(node, daemon_pod):
    def start():
        node.reboot()
        pod = node.start_pod(daemon_pod)
        [model] = report(pod["daemon"], "models")
        return "loaded already" not in pod["load"].log, model["version"]

    loaded, first = start()
    assert loaded and start() == (False, first)

    write_checkpoint(node, seed=2)
    loaded, second = start()
    assert loaded and second != first

    containers_of(daemon_pod)["load"]["command"].append("--store-as=s8")
    loaded, third = start()
    assert loaded and third != second

    node.reboot()
    content = max(node.host("/var/lib/amxgemmd").rglob("*"), key=lambda path: path.stat().st_size)
    with content.open("r+b") as file:
        file.seek(content.stat().st_size // 2)
        file.write(b"damage")
    assert start() == (True, third)


def test_the_manuals_live_update_lasts_until_the_next_load(node, daemon_pod):
    def versions():
        return {model["name"]: model["version"] for model in report(daemon, "models")}

    daemon = node.start_pod(daemon_pod)["daemon"]
    before = versions()
    write_checkpoint(node, seed=2, path="/srv/models/v2/model.safetensors")
    updater = copy.deepcopy(daemon_pod)
    command = documented(r"no restart \| Run `(.*?)`").replace("PATH", "/models/v2")
    containers_of(updater)["load"]["command"] = command.split()
    node.start_container(updater, "load").wait()
    assert list(versions()) == ["smol"] and versions() != before

    assert "in place of" in node.start_container(daemon_pod, "load").wait()
    assert versions() == before


def test_a_client_with_an_empty_variable_finds_a_numa_nodes_socket(node, daemon_pod, client_pod):
    socket = "/run/amxgemmd/node0.sock"
    for container in containers_of(daemon_pod).values():
        container["env"] = [{"name": "AMXGEMM_SOCKET", "value": socket}]
    containers_of(daemon_pod)["daemon"]["command"].append(f"--socket={socket}")
    node.start_pod(daemon_pod)
    containers_of(client_pod)["worker"]["env"][0]["value"] = ""  # the containers share it
    assert_serves(node, client_pod)


def test_metrics_are_where_the_annotations_say_until_it_stops(node, daemon_set, daemon_pod):
    notes = daemon_set["spec"]["template"]["metadata"]["annotations"]
    url = f"http://127.0.0.2:{notes['prometheus.io/port']}{notes['prometheus.io/path']}"
    pod = node.start_pod(daemon_pod)
    metrics = pod["metrics"]
    assert metrics.spec["ports"][0]["containerPort"] == int(notes["prometheus.io/port"])

    eventually(lambda: "refused" not in metrics.execute("wget", "-qO-", url).stderr)
    scrape = metrics.execute("wget", "-SqO-", url)
    assert "Content-Type: text/plain; version=0.0.4" in scrape.stderr
    families = {family.name: family for family in text_string_to_metric_families(scrape.stdout)}
    assert families["amxgemmd_packed_bytes"].samples[0].value >= 4 << 20

    pod["daemon"].signal("TERM")
    assert "stopping on SIGTERM" in pod["daemon"].wait()
    assert not list(node.host("/run/amxgemmd").iterdir())
    assert "503" in metrics.execute("wget", "-qO-", url).stderr
    metrics.signal("TERM")
    metrics.wait()


def test_as_the_first_process_it_stops_even_while_starting(node, daemon_pod):
    """It cannot get past looking its group up, in a pipe that nobody writes to."""
    os.mkfifo(node.host("/pipe"))
    daemon_pod["volumes"].append({"name": "pipe", "hostPath": {"path": "/pipe", "type": ""}})
    spec = containers_of(daemon_pod)["daemon"]
    spec["volumeMounts"].append({"name": "pipe", "mountPath": "/etc/nsswitch.conf"})
    spec["command"].append("--socket-group=amxgemm")
    del spec["startupProbe"]

    daemon = node.start_container(daemon_pod, "daemon")
    eventually(lambda: "(amxgemmd) S" in daemon.output("cat", "/proc/1/stat"))
    daemon.signal("TERM")
    assert daemon.wait() == ""


def test_as_the_first_process_it_leaves_no_zombies(node, daemon_pod):
    daemon = node.start_pod(daemon_pod)["daemon"]
    orphan = daemon.output("sh", "-c", "sleep 600 >/dev/null 2>&1 & echo $!").strip()
    assert "PPid:\t1\n" in daemon.output("cat", f"/proc/{orphan}/status")
    daemon.output("kill", orphan)
    eventually(lambda: orphan not in daemon.output("ls", "/proc").split())


def test_a_client_with_users_of_its_own_is_known_by_the_hosts_id(node, daemon_pod, client_pod):
    node.start_pod(daemon_pod)
    client_pod["hostUsers"] = False
    assert_serves(node, client_pod)

    top = start_as_client(node, client_pod, "amxgemmctl", "top", "--count=1", "--interval=0.01")
    user = FIRST_MAPPED_USER + client_pod["securityContext"]["runAsUser"]
    assert [str(user), "0"] in [line.split()[-2:] for line in top.wait().splitlines()]

    doctor = start_as_client(node, client_pod, "sh", "-c", "amxgemmctl doctor --json || true")
    verdicts = {(each["check"], each["verdict"]) for each in json.loads(doctor.wait())}
    assert {("daemon", "ok"), ("restarts", "ok"), ("memory", "ok")} <= verdicts


def test_the_weights_are_charged_to_the_daemon_and_not_to_who_loaded_them(node, daemon_pod):
    containers_of(daemon_pod)["daemon"]["resources"]["limits"]["memory"] = "512Mi"
    daemon = node.start_pod(daemon_pod)["daemon"]
    files = "/sys/fs/cgroup/memory.stat /sys/fs/cgroup/memory/memory.stat"  # versions 2 and 1
    charged = daemon.output("sh", "-c", f"grep -hs '^shmem ' {files} || true").split()[1]
    status = report(daemon, "status")
    assert int(charged) >= 4 << 20
    assert status["budget_bytes"] == 512 << 20 and status["budget_others_bytes"] < 16 << 20


@pytest.mark.skipif("AMXGEMM_IMAGE_CONFIG" not in os.environ, reason="it needs `make test-image`")
def test_the_images_own_command_and_user_serve(node, daemon_pod, client_pod):
    config = json.loads(Path(os.environ["AMXGEMM_IMAGE_CONFIG"]).read_text())["OCIv1"]["config"]
    assert sorted(config["Env"]) == sorted(image_environment())
    user, group = map(int, config["User"].split(":"))
    daemon_pod["securityContext"] |= {"runAsUser": user, "runAsGroup": group}
    containers_of(daemon_pod)["daemon"]["command"] = config["Cmd"]

    # As an engine makes named volumes.
    for path in "/run/amxgemmd", "/var/lib/amxgemmd":
        folder = Path(os.environ["AMXGEMM_IMAGE_ROOT"] + path).stat()
        node.host(path).mkdir(folder.st_mode & 0o777, parents=True)
        os.chown(node.host(path), folder.st_uid, folder.st_gid)
    node.start_container(daemon_pod, "daemon")
    assert "results checked" in start_as_client(node, client_pod, "amxgemm-worker").wait()
