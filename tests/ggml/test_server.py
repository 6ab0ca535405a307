"""llama-server, started by the line that the README gives."""

import contextlib
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests
import small_models
from keeper import Keeper
from programs import LOAD_BACKENDS, listening
from service import TIMEOUT_SECONDS
from small_models import DENSE_WEIGHTS, TOKENS

SLOTS = 4
PROMPTS = [list(range(3 + 20 * slot, 12 + 25 * slot)) for slot in range(SLOTS)]


class Server:
    def __init__(self, address):
        self.url = f"http://{address}"
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not requests.get(f"{self.url}/health").ok:
            assert time.monotonic() < deadline
            time.sleep(0.05)

    def context(self):
        return requests.get(f"{self.url}/props").json()["default_generation_settings"]["n_ctx"]

    def spell(self, prompt, text):
        """Makes it generate a text, and returns each letter's log-probability. Those depend on all
        of the model's work, and unlike a free choice of letters, not on a near tie."""
        request = {"prompt": prompt, "grammar": f'root ::= "{text}"', "n_predict": len(text)}
        request |= {"n_probs": len(TOKENS), "cache_prompt": False}
        reply = requests.post(f"{self.url}/completion", json=request)
        assert reply.json().get("content") == text, reply.text
        return np.array([token["logprob"] for token in reply.json()["completion_probabilities"]])

    def spell_in_all_slots(self):
        with ThreadPoolExecutor(SLOTS) as pool:
            return np.array(list(pool.map(self.spell, PROMPTS, SLOTS * ["sharedweights"])))


@contextlib.contextmanager
def serving(ctl, model, *options):
    with listening(
        ctl, "llama-server", "-m", model, *LOAD_BACKENDS, "-t", "1", *options
    ) as address:
        yield Server(address)


@pytest.fixture(scope="module")
def check(dense):
    with serving(None, dense, "-np", str(SLOTS)) as stock:
        expected = stock.spell_in_all_slots()
    assert expected.std(axis=0).mean() > 0.3  # so that slots could not be mixed up unseen
    return lambda server: np.testing.assert_allclose(
        server.spell_in_all_slots(), expected, atol=0.15
    )


def test_several_slots_at_once(ctl, dense, check):
    with serving(ctl, dense, "-np", str(SLOTS)) as server:
        ops = ctl.status()["ops"]
        check(server)
        assert ctl.status()["weights"] == DENSE_WEIGHTS and ctl.status()["ops"] > ops


def test_servers_share_one_copy(ctl, dense, check):
    with serving(ctl, dense) as first, serving(ctl, dense) as second:
        check(first)
        check(second)
        assert ctl.status()["packings"] == DENSE_WEIGHTS


@pytest.mark.parametrize("keeps_weights", [True, False])
def test_restarts_under_load(ctl, dense, check, keeps_weights):
    with contextlib.ExitStack() as stack:
        restart = (stack.enter_context(Keeper(ctl)) if keeps_weights else ctl).restart
        server = stack.enter_context(serving(ctl, dense, "-np", str(SLOTS)))
        is_over = threading.Event()

        def keep_asking():
            while not is_over.is_set():
                check(server)

        asking = stack.enter_context(ThreadPoolExecutor(1)).submit(keep_asking)
        stack.callback(is_over.set)
        for _ in range(3):
            restart()
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while ctl.status()["ops"] < 20 * DENSE_WEIGHTS and not asking.done():
                assert time.monotonic() < deadline
                time.sleep(0.02)
        is_over.set()
        asking.result()
        assert ctl.status()["packings"] == (0 if keeps_weights else DENSE_WEIGHTS)


def test_the_context_is_fitted_to_memory(ctl, tmp_path):
    """The margin leaves 256 MiB, and the model's own context would take 1 GiB."""
    model = small_models.write(tmp_path / "long.gguf", experts=0, context=1 << 20)
    margin = (os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20) - 256
    contexts = []
    for daemon in (ctl, None):
        with serving(daemon, model, "--fit-target", str(margin), "-ub", "32") as server:
            contexts.append(server.context())
    assert contexts[1] < 1 << 18
    assert contexts[0] == pytest.approx(contexts[1], rel=0.15)
    assert ctl.status()["packings"] == DENSE_WEIGHTS
