"""As much of a kubelet as the manifests use, on runc."""

import json
import re
import shutil
import subprocess
import time
from pathlib import Path

import yaml

PACKAGING = Path(__file__).parents[2] / "packaging"
SECCOMP_PROFILE = Path("/usr/share/containers/seccomp.json")  # Podman's and CRI-O's default
PATIENCE_SECONDS = 60
UNITS = {"Mi": 1 << 20, "Gi": 1 << 30}
FIRST_MAPPED_USER = 200000  # on the host, of a pod with hostUsers: false


def manifest(name, kind):
    documents = yaml.safe_load_all((PACKAGING / "kubernetes" / name).read_text())
    [found] = (document for document in documents if document["kind"] == kind)
    return found


def documented(pattern):
    """The one command in the manual that matches."""
    [command] = re.findall(pattern, (PACKAGING.parent / "docs/kubernetes.md").read_text())
    return command


def containers_of(pod):
    return {each["name"]: each for each in pod.get("initContainers", []) + pod["containers"]}


def image_environment():
    lines = (PACKAGING / "container/Containerfile").read_text().splitlines()
    return [pair for line in lines if line.startswith("ENV ") for pair in line.split()[1:]]


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def seccomp_for(capabilities):
    def applies(rule):
        wanted, unwanted = rule.get("includes", {}), rule.get("excludes", {})
        return (
            "amd64" in wanted.get("arches", ["amd64"])
            and set(wanted.get("caps", [])) <= set(capabilities)
            and not set(unwanted.get("caps", [])) & set(capabilities)
        )

    profile = json.loads(SECCOMP_PROFILE.read_text())
    return profile | {"syscalls": [rule for rule in profile["syscalls"] if applies(rule)]}


def describe_process(pod, container):
    security = pod["securityContext"] | container["securityContext"]
    assert security["capabilities"]["drop"] == ["ALL"]
    assert security["seccompProfile"]["type"] == "RuntimeDefault"
    assert security["runAsUser"] != 0 or not security["runAsNonRoot"]
    capabilities = [f"CAP_{name}" for name in security["capabilities"].get("add", [])]
    variables = dict(pair.split("=", 1) for pair in image_environment())
    variables |= {each["name"]: each["value"] for each in container.get("env", [])}
    return {
        "args": container["command"],
        "cwd": "/",
        "env": [f"{name}={value}" for name, value in variables.items()],
        "user": {
            "uid": security["runAsUser"],
            "gid": security["runAsGroup"],
            "additionalGids": security.get("supplementalGroups", []),
        },
        "capabilities": dict.fromkeys(["bounding", "effective", "permitted"], capabilities),
        "noNewPrivileges": not security["allowPrivilegeEscalation"],
    }


def describe_isolation(pod, container, process):
    memory = container["resources"]["limits"]["memory"]
    linux = {
        "namespaces": [{"type": kind} for kind in ("cgroup", "ipc", "mount", "network", "pid")],
        "resources": {"memory": {"limit": int(memory[:-2]) * UNITS[memory[-2:]]}},
        "seccomp": seccomp_for(process["capabilities"]["bounding"]),
    }
    if not pod.get("hostUsers", True):
        linux["namespaces"].append({"type": "user"})
        linux["uidMappings"] = [{"containerID": 0, "hostID": FIRST_MAPPED_USER, "size": 65536}]
        linux["gidMappings"] = [{"containerID": 0, "hostID": 0, "size": 65536}]
    return linux


class Container:
    def __init__(self, node, pod, spec):
        self.spec = spec
        self.runc = ["runc", "--root", node.folder / "runc"]
        self.id = f"{node.folder.name}-{len(node.containers)}"
        self.bundle = node.folder / self.id
        self.bundle.mkdir()

        process = describe_process(pod, spec)
        config = {
            "ociVersion": "1.0.2",
            "root": {
                "path": str(node.root),
                "readonly": spec["securityContext"]["readOnlyRootFilesystem"],
            },
            "process": process,
            "mounts": node.describe_mounts(pod, spec),
            "linux": describe_isolation(pod, spec, process),
        }
        (self.bundle / "config.json").write_text(json.dumps(config))
        with (self.bundle / "log").open("w") as log:
            command = [*self.runc, "run", "--pid-file", "pid", self.id]
            self.runner = subprocess.Popen(
                command, cwd=self.bundle, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        node.containers.append(self)
        eventually(lambda: (self.bundle / "pid").exists() or self.runner.poll() is not None)

    @property
    def log(self):
        return (self.bundle / "log").read_text()

    def execute(self, *command):
        return subprocess.run(
            [*self.runc, "exec", self.id, *command],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )

    def output(self, *command):
        done = self.execute(*command)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def passes(self, probe):
        assert self.runner.poll() is None, self.log
        return self.execute(*self.spec[probe]["exec"]["command"]).returncode == 0

    def wait(self, status=0):
        """Returns its log."""
        assert self.runner.wait(PATIENCE_SECONDS) == status, self.log
        return self.log

    def signal(self, name):
        subprocess.run([*self.runc, "kill", self.id, name], check=True)

    def remove(self):
        if self.runner.poll() is None:
            subprocess.run([*self.runc, "delete", "--force", self.id])
            self.runner.wait()


class Node:
    """Its host paths lie under `folder`, and every container's root is `root`."""

    def __init__(self, root, folder):
        self.root, self.folder = root, folder
        self.containers = []

    def host(self, path):
        return self.folder / "host" / path.lstrip("/")

    def describe_mounts(self, pod, container):
        mounts = [
            {"destination": "/proc", "type": "proc"},
            {"destination": "/dev", "type": "tmpfs", "options": ["mode=755"]},
            {"destination": "/sys", "type": "sysfs", "options": ["ro"]},
            {"destination": "/sys/fs/cgroup", "type": "cgroup", "options": ["ro"]},
        ]
        mounts = [mount | {"source": mount["type"]} for mount in mounts]
        volumes = {volume["name"]: volume["hostPath"] for volume in pod["volumes"]}
        for mount in container["volumeMounts"]:
            volume = volumes[mount["name"]]
            source = self.host(volume["path"])
            if volume["type"] == "DirectoryOrCreate":
                source.mkdir(mode=0o755, parents=True, exist_ok=True)
            options = ["bind", "ro" if mount.get("readOnly") else "rw"]
            mounts.append(
                {"destination": mount["mountPath"], "source": str(source), "options": options}
            )
        return mounts

    def start_container(self, pod, name):
        container = Container(self, pod, containers_of(pod)[name])
        if "startupProbe" in container.spec:
            eventually(lambda: container.passes("startupProbe"))
        return container

    def start_pod(self, pod):
        """Returns its containers by name, once the last has started."""
        started = {}
        for name, spec in containers_of(pod).items():
            started[name] = self.start_container(pod, name)
            if spec not in pod["containers"] and spec.get("restartPolicy") != "Always":
                started[name].wait()
        return started

    def reboot(self):
        for container in self.containers:
            container.remove()
        shutil.rmtree(self.host("/run"), ignore_errors=True)
