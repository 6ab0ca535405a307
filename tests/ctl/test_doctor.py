"""doctor: each finding, its advice, and the exit status."""

import ctypes
import errno
import json
import os
import shlex
import signal
import socket
import struct
import subprocess
from pathlib import Path

import pytest
from formats import matrix
from service import ALICE, BOB, user
from stand_in import Moment, client, weight

GIB = 1 << 30
THP = "/sys/kernel/mm/transparent_hugepage"
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, PR_SET_THP_DISABLE = 22, 38, 41
SECCOMP_MODE_FILTER, SECCOMP_RET_ERRNO, SECCOMP_RET_ALLOW = 2, 0x50000, 0x7FFF0000
SYS_MADVISE, SYS_ARCH_PRCTL = 28, 158
MADV_COLLAPSE, ARCH_GET_XCOMP_SUPP = 25, 0x1021
OLD_KERNEL = ["setarch", "--uname-2.6"]
HEALTHY = {
    "isa": "amx",
    "amx": "in use",
    "amx_obstacle": None,
    "huge_bytes": GIB,
    "huge_eligible_bytes": GIB,
    "numa_bound": True,
    "numa_node": 1,
    "keeping": True,
    "budget_others_bytes": 0,
}


def examine(ctl, check, *arguments, **options):
    """The worst verdict of a check, and all that it says. This also checks the exit status."""
    process = ctl.start("doctor", "--json", *arguments, **options)
    findings = json.loads(process.stdout.read())
    ctl.finish(process, status=any(finding["verdict"] == "problem" for finding in findings))
    ours = [finding for finding in findings if finding["check"] == check]
    verdict = max((finding["verdict"] for finding in ours), key=["ok", "note", "problem"].index)
    return verdict, " ".join(text for each in ours for text in [each["finding"], *each["advice"]])


def runs_through(command):
    if subprocess.run([*command, "true"], capture_output=True).returncode != 0:
        pytest.skip(f"{command[0]} is not allowed here")
    return command


def machine_with(folder, files):
    """A way to run a command that sees only these files in that folder."""
    steps = [f"mount -t tmpfs none {folder}"]
    for name, text in files.items():
        path = f"{folder}/{name}"
        steps += [f"mkdir -p {os.path.dirname(path)}", f"echo {shlex.quote(text)} >{path}"]
    return runs_through(["unshare", "-rm", "sh", "-c", " && ".join([*steps, 'exec "$@"']), "-"])


def shmem_enabled(text):
    return machine_with("/sys/kernel/mm", {"transparent_hugepage/shmem_enabled": text})


def forget_newer_calls() -> None:
    """Has a seccomp filter answer EINVAL to MADV_COLLAPSE and ARCH_GET_XCOMP_SUPP."""
    load, jump_if_equal, answer = 0x20, 0x15, 0x06
    steps = []
    for call, argument, value in [
        (SYS_MADVISE, 2, MADV_COLLAPSE),
        (SYS_ARCH_PRCTL, 0, ARCH_GET_XCOMP_SUPP),
    ]:
        steps += [(load, 0, 0, 0), (jump_if_equal, 0, 3, call)]
        steps += [(load, 0, 0, 16 + 8 * argument), (jump_if_equal, 0, 1, value)]
        steps += [(answer, 0, 0, SECCOMP_RET_ERRNO | errno.EINVAL)]
    steps += [(answer, 0, 0, SECCOMP_RET_ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc = ctypes.CDLL(None)
    assert libc.prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_long, [1, 0, 0, 0])) == 0
    assert libc.prctl(PR_SET_SECCOMP, ctypes.c_long(SECCOMP_MODE_FILTER), program) == 0


def needs_linux(*version):
    if tuple(map(int, os.uname().release.split(".")[:2])) < version:
        pytest.skip("doctor would rightly blame this kernel")


def test_a_healthy_daemon_gets_only_oks(stand_in):
    stand_in.play(Moment(HEALTHY))
    assert [line[:21].split() for line in stand_in.run("doctor").stdout.splitlines()] == [
        ["ok", *check.split()]
        for check in [
            "daemon",
            "AMX",
            "huge pages",
            "NUMA",
            "restarts",
            "state",
            "weights",
            "models",
            "memory",
            "memory",
            "memory",
            "users",
        ]
    ]


def test_advice_is_wrapped_but_its_commands_are_not(stand_in):
    stand_in.play(Moment(HEALTHY | {"keeping": False, "foreign_weights": 2, "damaged_weights": 1}))
    result = stand_in.run("doctor", status=1)
    assert result.stderr == "amxgemmctl: found 1 problem\n"
    assert all(len(line) <= 80 and line.count("`") % 2 == 0 for line in result.stdout.splitlines())


@pytest.mark.parametrize(
    ("status", "check", "verdict", "phrases"),
    [
        ({"version": "0.9"}, "daemon", "note", ["amxgemmd 0.9", "restart the daemon"]),
        (
            {"isa": "avx2", "amx": "the reason", "amx_obstacle": "cpu"},
            "AMX",
            "note",
            ["avx2 kernels run: the reason", "Sapphire Rapids"],
        ),
        ({"amx_obstacle": "isa"}, "AMX", "note", ["remove --isa"]),
        ({"amx_obstacle": "self_test"}, "AMX", "problem", ["Update the hypervisor"]),
        ({"huge_bytes": GIB * 91 // 100}, "huge pages", "ok", ["of the 1.0 GiB"]),
        ({"huge_bytes": GIB // 2}, "huge pages", "problem", ["50%", "restart it"]),
        ({"huge_bytes": 0, "keeping": False}, "huge pages", "problem", ["load them again"]),
        ({"keeping": False}, "restarts", "note", ["loses them", "amxgemmd@1.socket"]),
        ({"keeping": False, "numa_nodes": "1-2"}, "restarts", "note", ["amxgemmd@all.socket"]),
        ({"numa_nodes": "1,3"}, "NUMA", "ok", ["bound to nodes 1,3"]),
        ({"numa_misplaced_bytes": GIB}, "NUMA", "problem", ["1.0 GiB", "restart the daemon"]),
        ({"keeping": False, "keeping_obstacle": "no_store"}, "restarts", "problem", ["StoreMax="]),
        ({"keeping": False, "keeping_obstacle": "store_full"}, "restarts", "problem", ["is full"]),
        ({"keeping": False, "keeping_obstacle": "no_answer"}, "restarts", "problem", ["not read"]),
        ({"budget_others_bytes": GIB << 20}, "memory", "problem", ["other programs for"]),
        ({"kept_weights": 7}, "restarts", "ok", ["took over 7"]),
        ({"foreign_weights": 2}, "restarts", "problem", ["2 kept weights", "systemctl stop"]),
        ({"unchecked_weights": 3}, "weights", "note", ["yet to check 3"]),
        ({"damaged_weights": 1}, "weights", "note", ["found 1 kept weight damaged"]),
        ({"packed_bytes": 89, "memory_limit": 100}, "memory", "ok", ["89 B of 100 B"]),
        ({"packed_bytes": 90, "memory_limit": 100}, "memory", "problem", ["--memory-limit"]),
        ({"shared_bytes": 95, "shared_limit": 100}, "memory", "problem", ["amxgemmctl top"]),
    ],
)
def test_a_state_gets_its_verdict_and_advice(stand_in, status, check, verdict, phrases):
    stand_in.play(Moment(HEALTHY | status))
    found, text = examine(stand_in, check)
    assert found == verdict
    assert [phrase for phrase in phrases if phrase not in text] == []


def test_only_a_virtual_machine_is_told_that_amx_may_be_hidden(stand_in):
    stand_in.play(Moment(HEALTHY | {"isa": "avx2", "amx_obstacle": "cpu"}))
    is_virtual = "hypervisor" in Path("/proc/cpuinfo").read_text().split()
    assert ("-cpu host" in examine(stand_in, "AMX")[1]) == is_virtual


def test_a_kernel_that_lacks_the_calls_is_blamed_for_amx_and_huge_pages(stand_in):
    stand_in.play(
        Moment(HEALTHY | {"amx_obstacle": "kernel", "huge_bytes": 0, "huge_pages_errno": "EINVAL"})
    )
    assert "came with 5.16" in examine(stand_in, "AMX", preexec_fn=forget_newer_calls)[1]
    assert "Linux 6.1" in examine(stand_in, "huge pages", preexec_fn=forget_newer_calls)[1]


def test_an_old_kernel_that_has_the_calls_is_not_blamed(stand_in):
    needs_linux(6, 1)
    stand_in.play(Moment(HEALTHY | {"amx_obstacle": "kernel", "huge_eligible_bytes": 0}))
    old = [*shmem_enabled("always [never] deny"), *runs_through(OLD_KERNEL)]
    assert "5.16" not in examine(stand_in, "AMX", through=old)[1]
    assert examine(stand_in, "huge pages", through=old)[0] == "ok"


def test_a_new_kernel_leaves_seccomp_to_blame_for_amx(stand_in):
    needs_linux(5, 16)
    stand_in.play(Moment(HEALTHY | {"amx_obstacle": "kernel"}))
    _, text = examine(stand_in, "AMX")
    assert ("seccomp" in text, "hypervisor" in text, "5.16" in text) == (True, False, False)


@pytest.mark.parametrize(
    ("error", "phrase"),
    [
        ("ENOMEM", "compact_memory"),
        ("EBUSY", "cgroup"),
        ("EINVAL", "PR_SET_THP_DISABLE"),
        ("EPERM", "seccomp"),
        ("EAGAIN", "brief"),
    ],
)
def test_a_refusal_of_huge_pages_is_explained(stand_in, error, phrase):
    needs_linux(6, 1)
    stand_in.play(Moment(HEALTHY | {"huge_bytes": 0, "huge_pages_errno": error}))
    _, text = examine(stand_in, "huge pages", through=shmem_enabled("always [never] deny"))
    assert f"refused with {error}" in text
    assert phrase in text


def test_what_will_prevent_huge_pages_is_found_before_any_load(stand_in):
    needs_linux(6, 1)
    for machine, verdict, phrase in [
        (shmem_enabled("always [never] deny"), "ok", "none needed yet"),
        (shmem_enabled("always never [deny]"), "problem", f">{THP}/shmem_enabled"),
        (machine_with("/sys/kernel/mm", {}), "problem", "CONFIG_TRANSPARENT_HUGEPAGE"),
        (machine_with("/sys", {}), "ok", "none needed yet"),
    ]:
        found, text = examine(stand_in, "huge pages", through=machine)
        assert found == verdict
        assert phrase in text


def test_a_real_daemon_without_huge_pages_is_noticed(ctl):
    libc = ctypes.CDLL(None)
    ctl.restart(
        preexec_fn=lambda: libc.prctl(PR_SET_THP_DISABLE, *map(ctypes.c_long, [1, 0, 0, 0]))
    )
    ctl.load_array("w", matrix(1024, 1024))
    verdict, text = examine(ctl, "huge pages")
    assert verdict == "problem"
    assert "0% of the 4.0 MiB" in text
    assert "refused with EINVAL" in text


@pytest.mark.parametrize(
    ("nodes", "error", "verdict", "phrase"),
    [
        ("0", "EPERM", "note", "only one node"),
        ("0-1", "EPERM", "problem", "--cap-add SYS_NICE"),
        ("0,2", "EINVAL", "problem", "cpuset"),
        ("0-3", "ENOSYS", "problem", "CONFIG_NUMA"),
    ],
)
def test_unbound_memory_matters_with_several_nodes(stand_in, nodes, error, verdict, phrase):
    stand_in.play(Moment(HEALTHY | {"numa_bound": False, "numa_errno": error}))
    machine = machine_with("/sys/devices/system", {"node/online": nodes})
    found, text = examine(stand_in, "NUMA", through=machine)
    assert found == verdict
    assert phrase in text


@pytest.mark.parametrize(
    ("name", "limit"),
    [("weights", 2), ("weight-bytes", 8192), ("connections", 2), ("block-bytes", 200)],
)
def test_a_user_near_a_limit_is_named(stand_in, name, limit):
    users = list(enumerate([ALICE, BOB, ALICE]))
    limits = stand_in.real_status["user_limits"]
    assert name in limits
    stand_in.play(
        Moment(
            HEALTHY | {"user_limits": limits | {name: limit}},
            clients=[client(i, uid=uid, shared_bytes=100) for i, uid in users],
            weights=[weight(i, None, owner=uid) for i, uid in users],
        )
    )
    verdict, text = examine(stand_in, "users")
    assert verdict == "problem"
    assert f"user {ALICE} is at 100% of the limit on {name}" in text
    assert str(BOB) not in text


def test_the_daemons_own_limit_is_not_blamed_on_a_user(stand_in):
    limits = stand_in.real_status["user_limits"] | {"weight-bytes": 8192}
    status = HEALTHY | {"user_limits": limits, "memory_limit": 8192}
    stand_in.play(Moment(status, weights=[weight(i, None, owner=ALICE) for i in range(2)]))
    verdict, _ = examine(stand_in, "users")
    assert verdict == "ok"


def test_only_a_few_damaged_weights_are_named(stand_in):
    stand_in.play(Moment(HEALTHY, weights=[weight(i, f"w{i}", damaged=i > 0) for i in range(20)]))
    _, text = examine(stand_in, "weights")
    assert "19 kept weights are damaged" in text
    assert [i for i in range(20) if f'"w{i}"' in text] == [1, 2, 3, 4, 5]


def test_loading_again_cures_real_damage(ctl, keeper):
    ctl.load_array("w", matrix(2, 2))
    keeper.restart(damage=True)
    assert examine(ctl, "restarts") == ("ok", "named weights are kept; this run took over 1")
    assert examine(ctl, "weights")[0] == "problem"
    ctl.load_array("w", matrix(2, 2))
    assert examine(ctl, "weights")[0] == "note"


@pytest.mark.parametrize(
    ("status", "verdict", "words"),
    [
        ({"state_bytes": GIB}, "ok", "/state holds 1.0 GiB"),
        ({"unsaved_weights": 2}, "note", "2 weights are not on disk"),
        ({"state_errors": 1, "state_error": "No space left"}, "note", "No space left"),
        ({"state_errors": 1, "unsaved_weights": 1}, "problem", "make room"),
        ({"unloaded_weights": 3}, "problem", "3 of its weights cannot be served"),
    ],
)
def test_the_state_folder_is_judged_by_what_it_lacks(stand_in, status, verdict, words):
    stand_in.play(Moment(HEALTHY | {"keeping": False, "state_dir": "/state"} | status))
    found, text = examine(stand_in, "state")
    assert found == verdict
    assert words in text
    assert examine(stand_in, "restarts")[0] == "ok"


def test_versions_that_clients_keep_are_noted(stand_in):
    stand_in.play(Moment(models=[{"name": "m", "version": None, "older_versions": 2}]))
    verdict, text = examine(stand_in, "models")
    assert verdict == "note"
    assert '2 earlier versions of "m"' in text


def test_a_daemon_that_gives_no_report_is_a_problem(stand_in):
    stand_in.play(Moment(weights=None))
    verdict, text = examine(stand_in, "daemon")
    assert verdict == "problem"
    assert "gives no report" in text


def test_with_no_socket_it_says_how_to_start_a_daemon(lone_ctl):
    verdict, text = examine(lone_ctl, "daemon", "--socket", bytes(lone_ctl.socket) + b"\xff")
    assert verdict == "problem"
    assert f"`amxgemmd --socket {lone_ctl.socket}?`" in text


def test_with_no_default_socket_it_names_the_unit(lone_ctl):
    del lone_ctl.environment["AMXGEMM_SOCKET"]
    _, text = examine(lone_ctl, "daemon", through=machine_with("/run", {}))
    assert "systemctl enable --now amxgemmd@0.socket" in text


def test_another_kind_of_file_is_told_from_a_dead_daemons_socket(lone_ctl):
    lone_ctl.socket.touch()
    assert "not a socket of amxgemmd's" in examine(lone_ctl, "daemon")[1]
    lone_ctl.socket.unlink()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(lone_ctl.socket))
    assert "left from a daemon that has gone" in examine(lone_ctl, "daemon")[1]


def test_a_stuck_daemon_is_recognised(ctl):
    ctl.daemon.send_signal(signal.SIGSTOP)
    _, text = examine(ctl, "daemon")
    ctl.daemon.send_signal(signal.SIGCONT)
    assert "listens there but does not answer" in text


@pytest.mark.parametrize(
    ("folder_mode", "socket_mode", "phrase"),
    [
        (0o755, 0o660, f"usermod -aG {BOB} USER"),
        (0o755, 0o755, f"group {BOB} and mode 0755"),
        (0o700, 0o666, "namei -l"),
    ],
)
def test_a_refused_user_is_told_how_to_get_in(ctl, folder_mode, socket_mode, phrase):
    ctl.admit_other_users()
    path = ctl.folder / "inner/socket"
    path.parent.mkdir()
    path.parent.chmod(folder_mode)
    path.hardlink_to(ctl.socket)
    os.chown(path, 0, BOB)
    path.chmod(socket_mode)
    verdict, text = examine(ctl, "daemon", "--socket", path, **user(ALICE))
    assert verdict == "problem"
    assert "Permission denied" in text
    assert phrase in text
    error = ctl.fail("status", "--socket", path, **user(ALICE))
    assert (f"group {BOB} and mode {socket_mode:04o}" in error) == (folder_mode != 0o700)
