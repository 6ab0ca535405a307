"""The command line, status, list and plans."""

import json
import os
import re

import pytest
from formats import matrix, save
from stand_in import Moment, weight


def test_help_needs_no_daemon(empty_ctl, tmp_path):
    result = empty_ctl.run("--socket", tmp_path / "none", "load", "--help")
    assert result.stdout.startswith("Usage: amxgemmctl")


def test_the_version_needs_no_daemon_and_is_the_daemons(lone_ctl, empty_ctl):
    assert lone_ctl.run("--version").stdout == f"amxgemmctl {empty_ctl.status()['version']}\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give a command"),
        ("lode", '"lode" is not a command'),
        ("status --yaml", '"--yaml" is not an option'),
        ("status --prefix p", "--prefix is not an option of status"),
        ("list extra", "list takes no arguments"),
        ("drop", "drop takes NAME..."),
        ("show", "show takes one NAME"),
        ("load f --name=", "--name needs 1 to"),
        ("load f --variant=../x", "is not a part of a file's name"),
        ("load f --layout", "--layout needs a value"),
        ("load f --layout mn", '"mn" is neither nk nor kn'),
        ("load f --store-as f33", '"f33" is not a type'),
        ("load f --store-as u8", '"u8" is not a type of weight'),
        ("load f --store-as q3_k", '"q3_k" is not a type of weight that can be made'),
        ("load f --activation-bits 4", '"4" is not 8, 16 or 32'),
        ("load f --activation-bits 32 --store-as s8", "is for bf16 weights"),
        ("load f --activation-bits 16 --store-as bf16", "is for quantised weights"),
        ("load f --group-size 32", "--group-size needs --store-as s8 or s4"),
        ("load f --group-size 32 --store-as f16", "--group-size needs --store-as s8 or s4"),
        *(
            (f"load f --store-as s4 --group-size={text}", "multiple of 32")
            for text in ["", "48", "-32", "32.0", "32" + "0" * 20]
        ),
        ("matmul w a", "matmul takes NAME A.npy C.npy"),
        ("matmul w a c --output-type s8", '"s8" is not f32, f16 or s32'),
        ("matmul w a c --output-type bf16", "an .npy file cannot hold it"),
        ("list --public", "--public is not an option of list"),
        *(
            (f"top --interval={text}", "from 0.01 to 3600")
            for text in ["", "0", "nan", "1s", "4e3"]
        ),
        *((f"top --count={text}", "1 or more") for text in ["", "0", "-1", "1.5", "9" * 20]),
    ],
)
def test_a_wrong_command_line_exits_with_2(empty_ctl, arguments, message):
    result = empty_ctl.run(*arguments.split(), status=2)
    assert message in result.stderr
    assert result.stdout == ""


def test_the_socket_option_overrides_the_environment(empty_ctl, tmp_path):
    environment = {**empty_ctl.environment, "AMXGEMM_SOCKET": str(tmp_path / "none")}
    empty_ctl.run("--socket", empty_ctl.socket, "status", env=environment)


def test_a_missing_daemon_is_named_by_its_socket(empty_ctl, tmp_path):
    socket = tmp_path / "none"
    assert f"no daemon answers at {socket}" in empty_ctl.fail("--socket", socket, "status")


def test_status_and_list_describe_a_weight(ctl):
    assert ctl.weights() == {}
    assert ctl.run("list").stdout == "0 weights, 0 B\n"
    ctl.load_array("w", matrix(512, 768))

    entry, status = ctl.weights()["w"], ctl.status()
    assert (entry["n"], entry["k"], entry["dtype"]) == (512, 768, "f32")
    assert (status["weights"], status["threads"], status["clients"]) == (1, 1, 1)
    assert status["packed_bytes"] == entry["packed_bytes"] + 4096  # the model's table

    assert re.search(r"^packed_bytes +1.5 MiB$", ctl.run("status").stdout, re.MULTILINE)
    heading, row, total = ctl.run("list").stdout.splitlines()
    assert row.split() == f"w f32 - 512 768 1.5 MiB {os.getuid()} {entry['id']} 0 0 0 us -".split()
    assert heading.index("ID") == row.index(entry["id"])
    assert total == "1 weight, 1.5 MiB"


@pytest.mark.parametrize(
    ("field", "value", "text"),
    [
        ("started_unix_ms", 1_700_000_000_999, "2023-11-14 22:13:20 UTC"),
        ("uptime_ms", 250, "250.0 ms"),
        ("uptime_ms", 61_000, "1m 01s"),
        ("uptime_ms", 3_720_000, "1h 02m"),
        ("uptime_ms", 100 * 3_600_000, "4d 04h"),
        ("shared_limit", 3 << 30, "3.0 GiB"),
        ("numa_errno", None, "none"),
        ("keeping", True, "yes"),
    ],
)
def test_status_spells_a_field_by_its_unit(stand_in, field, value, text):
    stand_in.play(Moment(status={field: value}))
    lines = stand_in.run("status").stdout.splitlines()
    assert dict(line.split(None, 1) for line in lines)[field] == text
    assert len({len(line) - len(line.split(None, 1)[1]) for line in lines}) == 1


def test_list_shows_flags_and_use(stand_in):
    used = weight(1, "used", ops=999, rows=999_999, compute_ns=1_500_000_000)
    marked = weight(2, "marked", public=True, transient=True, damaged=True)
    stand_in.play(Moment(weights=[used, marked]))
    _, first, second, _ = stand_in.run("list").stdout.splitlines()
    assert first.split()[-5:] == ["999", "1.0M", "1.5", "s", "-"]
    assert second.endswith("  public,transient,damaged")


def test_list_shows_a_group_size_under_its_heading(stand_in):
    stand_in.play(Moment(weights=[weight(1, "w", dtype="s4", group_size=128)]))
    heading, row, _ = stand_in.run("list").stdout.splitlines()
    assert row[heading.index("GROUP") :].startswith("  128  ")


def test_list_follows_every_page(ctl, tmp_path):
    names = [f"{i}{'x' * 900}" for i in range(50)]
    ctl.run("load", save(tmp_path / "model", {name: matrix(1, 1) for name in names}))
    assert list(ctl.weights()) == sorted(names)
    assert len(ctl.run("list").stdout.splitlines()) == len(names) + 2


def test_names_cannot_act_on_the_terminal(ctl, tmp_path):
    name = "é\x1b[2J\x9b\x7f\n\u202e"
    escaped = r"é\x1b[2J\xc2\x9b\x7f\x0a\xe2\x80\xae"
    model = save(tmp_path / "model", {name: matrix(2, 2), name + "bias": matrix(1, 2)[0]})
    assert escaped in ctl.run("load", model, "--name", name, "--prefix=").stdout
    assert f"{escaped}bias" in ctl.run("show", name).stdout
    assert escaped in ctl.run("models").stdout
    assert escaped in ctl.run("list").stdout
    assert escaped in ctl.fail("drop", name + "?")
    assert r"\x9b\xff" in ctl.fail("load", b"\x9b\xff", cwd=tmp_path)
    assert all(line.isprintable() for line in ctl.run("list", "--json").stdout.split("\n"))
    assert list(ctl.weights()) == [name]


@pytest.mark.parametrize(
    "arguments", ["--help", "status", "list --json", "metrics", "top --interval 0.01"]
)
def test_a_failed_write_to_stdout_is_a_failure(empty_ctl, arguments):
    with open("/dev/full", "w") as full:
        assert "No space left" in empty_ctl.fail(*arguments.split(), stdout=full)
    assert "cannot write" in empty_ctl.fail(*arguments.split(), preexec_fn=lambda: os.close(1))


def test_plans_show_each_kind_of_job_and_why(ctl):
    assert ctl.run("plans").stdout == "No job has run yet.\n"
    ctl.load_array("w", matrix(70, 40))
    for rows in (5, 7, 100):
        ctl.matmul("w", matrix(rows, 40))

    kinds = json.loads(ctl.run("plans", "--json").stdout)
    assert [(kind["m_from"], kind["m_to"], kind["jobs"]) for kind in kinds] == [
        (5, 8, 2),
        (65, 128, 1),
    ]
    text = ctl.run("plans").stdout
    assert f"f32, K 40, N 70, M 5 to 8: 2 jobs on {ctl.status()['kernels']['f32']}" in text
    assert "the model's plan: still tuning" in text


def test_read_leaves_the_file_alone_if_it_fails(ctl, tmp_path):
    (tmp_path / "w.npy").write_text("kept")
    assert '"w"' in ctl.fail("read", "w", tmp_path / "w.npy")
    assert (tmp_path / "w.npy").read_text() == "kept"
    ctl.load_array("w", matrix(300, 70))
    assert "No space left" in ctl.fail("read", "w", "/dev/full")
