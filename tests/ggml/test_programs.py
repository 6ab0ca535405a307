"""llama.cpp's own programs, unchanged, with GGML_BACKEND_PATH."""

import contextlib
import os
import re
import socket
import subprocess
import time

import pytest
import requests
from places import BACKEND, BUILD, LLAMA_BIN
from service import TIMEOUT_SECONDS, Control, socket_folder
from small_models import DENSE_WEIGHTS, LAYERS, TOKENS

LOAD_BACKENDS = ["-ot", "none=CPU"]
CHUNKS = 12
TYPES = "f32 f16 bf16 f8_e4m3 q4_0 q4_1 q5_0 q5_1 q8_0 q2_K q3_K q4_K q5_K q6_K iq4_nl iq4_xs mxfp4"


def environment(ctl):
    return {**ctl.environment, "GGML_BACKEND_PATH": str(BACKEND)} if ctl else dict(os.environ)


def run(ctl, program, *arguments, **variables):
    """Returns all that it printed."""
    command = [LLAMA_BIN / program, *arguments]
    result = subprocess.run(
        command, env=environment(ctl) | variables, capture_output=True, text=True, errors="replace"
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
    return result.stdout + result.stderr


@contextlib.contextmanager
def listening(ctl, program, *arguments):
    """Runs a server, and gives its address."""
    with socket.create_server(("127.0.0.1", 0)) as vacancy:
        host, port = vacancy.getsockname()
    command = [LLAMA_BIN / program, "--host", host, "--port", str(port), *arguments]
    with subprocess.Popen(command, env=environment(ctl)) as server:
        try:
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex((host, port)) == 0:
                        break
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
            yield f"{host}:{port}"
        finally:
            server.kill()


def perplexity(ctl, model, *options, **variables):
    """Of the first two chunks, as the last lines of the log can be lost at exit; and the log."""
    command = ["-m", model, "-f", __file__, "-c", "64", "-b", "64", "--chunks", str(CHUNKS)]
    log = run(
        ctl,
        "llama-perplexity",
        *LOAD_BACKENDS,
        *command,
        "-t",
        "1",
        "--verbose",
        *options,
        **variables,
    )
    return float(re.search(r"\[2\]([\d.]+),", log)[1]), log


# ---- test-backend-ops ----


def test_the_daemon_itself_does_each_op_on_each_type(ctl):
    kinds = "|".join(TYPES.split())
    cases = [
        rf"type_a=({kinds}),type_b=f32,m=16,n=[19],k=256,bs=\[1,1\],nr=\[1,1\],"
        r"per=\[0,1,2,3\],k_v=0,o=1,src_overlap=0,m_v=0",
        rf"type_a=({kinds}),type_b=f32,n_mats=4,n_used=2,b=0,m=64,n=16,.*skip=0",
        rf"type=({kinds}),n=256,m=5,r=4,be1=1,be2=1,v=0,vs0=0",
    ]
    ops = ["MUL_MAT", "MUL_MAT_ID", "GET_ROWS"]
    log = run(ctl, "test-backend-ops", "-b", "AMXGEMM", "-o", ",".join(ops), "-p", "|".join(cases))
    passed = re.findall(r"(\w+)\(type(?:_a)?=(\w+),.*OK", log)
    assert set(passed) == {(op, kind) for op in ops for kind in TYPES.split()}
    status = ctl.status()
    assert status["packings"] == len(passed)
    assert status["ops"] == sum(op != "GET_ROWS" for op, _ in passed)


def test_every_case_of_the_ops_that_reach_the_daemon(ctl):
    log = run(ctl, "test-backend-ops", "-b", "AMXGEMM", "-o", ".*MUL_MAT.*,GET_ROWS.*")
    assert re.search(r"(\d+)/\1 tests passed", log) and "amxgemm: " not in log
    assert ctl.status()["weights"] == 0


# ---- Experts alone ----


def check_experts_alone(ctl, mixture, *options):
    ours, log = perplexity(ctl, mixture, *options)
    assert ours == pytest.approx(perplexity(None, mixture)[0], rel=0.01)
    assert "set to disabled" not in log  # flash attention
    return ctl.status()


def test_experts_alone(ctl, mixture):
    status = check_experts_alone(ctl, mixture, "-ngl", "0", "-ot", "exps=AMXGEMM", "--no-warmup")
    assert (status["packings"], status["ops"]) == (3 * LAYERS, CHUNKS * LAYERS)


@pytest.mark.parametrize("option", ["--cpu-moe", "-ot exps=AMXGEMM"])
def test_experts_beside_a_gpu(ctl, mixture, option):
    with listening(None, "ggml-rpc-server", "--threads", "1") as gpu:
        status = check_experts_alone(ctl, mixture, "--rpc", gpu, *option.split(), "--no-warmup")
    embeddings = 1  # which llama.cpp never gives to a GPU
    assert (status["packings"], status["ops"]) == (3 * LAYERS + embeddings, CHUNKS * LAYERS)


def test_layers_that_a_gpu_leaves(ctl, dense):
    with listening(None, "ggml-rpc-server", "--threads", "1") as gpu:
        status = check_experts_alone(ctl, dense, "--rpc", gpu, "-ngl", "2")
    assert status["packings"] == 7 + 1


# ---- Loading ----


def test_one_line_turns_it_on(ctl, dense):
    ours, _ = perplexity(ctl, dense)
    assert ours == pytest.approx(perplexity(None, dense)[0], rel=0.01)
    assert ctl.status()["packings"] == DENSE_WEIGHTS


def test_an_override_works_without_a_daemon(mixture):
    with socket_folder() as folder:
        ours, log = perplexity(Control(BUILD, folder), mixture, "-ot", "exps=AMXGEMM")
    assert ours == perplexity(None, mixture)[0]
    assert log.count("amxgemm: ") == 1


@pytest.mark.parametrize(
    "difference",
    [
        'const char *ggml_version(void) { return "0.27.0"; }',
        'const char *ggml_commit(void) { return "0000000-dirty"; }',
        'const char *ggml_op_name(int op) { return "OTHER"; }',
    ],
)
def test_another_ggml_is_refused(ctl, dense, tmp_path, difference):
    impostor = tmp_path / "other.so"
    compiler = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", impostor]
    subprocess.run(compiler, input=difference, text=True, check=True)
    _, log = perplexity(ctl, dense, LD_PRELOAD=str(impostor))
    assert log.count("amxgemm: this backend was built for ggml") == 1
    assert ctl.status()["packings"] == 0


def test_llama_server(ctl, dense):
    letter = TOKENS.index("<0x61>")  # since random bytes would not be UTF-8
    request = {"prompt": [3, 4, 5], "n_predict": 4, "logit_bias": [[letter, 100]]}
    with listening(ctl, "llama-server", *LOAD_BACKENDS, "-m", dense, "-t", "1") as address:
        while (
            reply := requests.post(f"http://{address}/completion", json=request)
        ).status_code == 503:
            time.sleep(0.05)
        assert reply.json().get("content") == "aaaa", reply.text
        assert ctl.status()["weights"] == DENSE_WEIGHTS
