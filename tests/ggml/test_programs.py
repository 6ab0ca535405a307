"""llama.cpp's own programs, unchanged, with GGML_BACKEND_PATH."""

import re
import subprocess

import numpy as np
import pytest
from places import BUILD
from programs import CHUNKS, gpu, perplexity, run
from service import Control, socket_folder
from small_models import DENSE_WEIGHTS, LAYERS
from worker import Worker

TYPES = "f32 f16 bf16 f8_e4m3 q4_0 q4_1 q5_0 q5_1 q8_0 q2_K q3_K q4_K q5_K q6_K iq4_nl iq4_xs mxfp4"


@pytest.fixture(params=["daemon", "no daemon"])
def either(request):
    with socket_folder() as folder:
        yield (
            request.getfixturevalue("ctl") if request.param == "daemon" else Control(BUILD, folder)
        )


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
    with gpu() as address:
        status = check_experts_alone(ctl, mixture, "--rpc", address, *option.split(), "--no-warmup")
    embeddings = 1  # which llama.cpp never gives to a GPU
    assert (status["packings"], status["ops"]) == (3 * LAYERS + embeddings, CHUNKS * LAYERS)


def test_layers_that_a_gpu_leaves(ctl, dense):
    with gpu() as address:
        status = check_experts_alone(ctl, dense, "--rpc", address, "-ngl", "2")
    assert status["packings"] == 7 + 1


def test_layers_that_are_kept_on_the_cpu(ctl, dense):
    assert check_experts_alone(ctl, dense, "-ngl", "2")["packings"] == 7 + 1


def test_an_override_works_with_no_device(ctl, mixture):
    status = check_experts_alone(ctl, mixture, "--device", "none", "-ot", "exps=AMXGEMM")
    assert status["packings"] == 0


# ---- Several GPUs ----


def test_gpus_are_still_pipelined(either, dense):
    with gpu() as first, gpu() as second:
        ours, log = perplexity(either, dense, loader=["--rpc", f"{first},{second}"])
    assert ours == pytest.approx(perplexity(None, dense)[0], rel=0.01)
    assert "pipeline parallelism enabled" in log


@pytest.mark.parametrize(
    ("options", "variables"),
    [(["-sm", "tensor"], {}), ([], {"LLAMA_ARG_SPLIT_MODE": "tensor"})],
    ids=["option", "variable"],
)
def test_a_tensor_split_is_left_to_the_gpus(either, dense, options, variables):
    with gpu() as first, gpu() as second:
        options = [*options, "--rpc", f"{first},{second}"]
        ours, log = perplexity(either, dense, *options, **variables)
        assert ours == perplexity(None, dense, *options, **variables)[0]
    assert log.count("amxgemm: --split-mode tensor is for GPUs alone") == 1


@pytest.mark.parametrize("gpus", [0, 1])
def test_a_tensor_split_that_a_library_is_asked_for_works(either, dense, gpus):
    with gpu() as address, Worker(either) as worker, Worker() as stock:
        if gpus:
            worker.ask("add_gpu", address)
        logits = worker.open(dense, split_mode=3, flash_attn=True).logits()
        expected = stock.open(dense).logits()
    assert np.linalg.norm(logits - expected) < 0.06 * np.linalg.norm(expected)


# ---- Loading ----


@pytest.mark.parametrize("options", ["", "-sm row", "--no-kv-offload", "--load-mode none"])
def test_one_line_turns_it_on(ctl, dense, options):
    ours, _ = perplexity(ctl, dense, *options.split())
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
