"""What the manifests must say, whether or not they can be run here."""

import os
import shutil
import subprocess

import kubernetes_validate
import pytest
import yaml
from node import PACKAGING, containers_of, documented

OLDEST, NEWEST = "1.29", "1.37"


@pytest.mark.parametrize("version", [OLDEST, NEWEST])
@pytest.mark.parametrize("name", ["client.yaml", "daemon.yaml"])
def test_they_are_valid(name, version):
    for document in yaml.safe_load_all((PACKAGING / "kubernetes" / name).read_text()):
        assert kubernetes_validate.validate(document, version, strict=True)


def test_a_misspelt_field_would_not_be(daemon_set, daemon_pod):
    daemon_pod["containers"][0]["readynessProbe"] = {}
    with pytest.raises(kubernetes_validate.ValidationError, match="readynessProbe"):
        kubernetes_validate.validate(daemon_set, NEWEST, strict=True)


def test_they_name_this_version(daemon_pod, client_pod):
    containers = [*containers_of(daemon_pod).values(), *containers_of(client_pod).values()]
    assert {each["image"] for each in containers} == {f"amxgemmd:{os.environ['AMXGEMM_VERSION']}"}


def test_the_manual_gives_them_the_image_that_it_builds_however_often(tmp_path):
    folder = shutil.copytree(PACKAGING / "kubernetes", tmp_path / "packaging/kubernetes")
    for _ in range(2):
        subprocess.run(documented(r"sed -i .*"), shell=True, cwd=tmp_path, check=True)
    built = documented(r"podman build .* -t (\S+)")
    assert documented(r"/models:ro (\S+)") == built
    for path in folder.iterdir():
        assert f"image: &image {built}\n" in path.read_text()


def test_the_daemon_alone_can_get_cores_of_its_own(daemon_pod):
    for name, container in containers_of(daemon_pod).items():
        [(kind, amounts)] = container["resources"].items()
        assert kind == "limits" and set(amounts) == {"cpu", "memory"}
        assert amounts["cpu"].isdigit() == (name == "daemon")


def test_clients_go_where_the_daemons_are(daemon_set, daemon_pod, client_pod):
    spec = daemon_set["spec"]
    assert spec["selector"]["matchLabels"] == spec["template"]["metadata"]["labels"]
    assert client_pod["nodeSelector"].items() <= daemon_pod["nodeSelector"].items()
