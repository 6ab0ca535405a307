"""client/examples/decode.c on tiny generated Llamas, against NumPy and the tokenizers package."""

import json
import os
import signal
import subprocess
import time

import numpy as np
import pytest
from formats import from_bf16, save, to_bf16
from service import TIMEOUT_SECONDS, serve
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre
from writers import Encoded, save_gguf

CONFIG = {
    "model_type": "llama",
    "vocab_size": 448,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 512,
    "rms_norm_eps": 0.01,
    "rope_theta": 500,
    "tie_word_embeddings": False,
}
PROMPTS = [
    "It's the weather that they'll weigh, isn't it? THEY'RE there.",
    "  the   1234567 theses,  42\tthen\r\n\n\n the end  ",
    "naïve Ωμέγα 日本語 ½ ٣٤ 🙂\u00a0e\u0301\u3000",
    "<s>the<s><s>s> then <s> the<",
    "aaaaaaa",
]
CORPUS = [*PROMPTS[:2], "naïve Ωμέγα", "aaaa aaaaa"] * 2
LLAMA3_WORDS = r"(?i:'s|'t|'re|'ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|\s*[\r\n]+|\s+(?!\S)|\s+"
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


def train(alphabet=(), extra=(), options=None, **stages):
    """Returns a tokenizer.json. `extra` tokens are in the vocabulary, and in no merge."""
    tokenizer = Tokenizer(models.BPE())
    for name, stage in stages.items():
        setattr(tokenizer, name, stage)
    trainer = trainers.BpeTrainer(
        vocab_size=CONFIG["vocab_size"] - len(extra),
        special_tokens=["<s>", "<s>s>"],
        initial_alphabet=list(alphabet),
        max_token_length=6,
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    file = json.loads(tokenizer.to_str())
    for token in extra:
        file["model"]["vocab"].setdefault(token, len(file["model"]["vocab"]))
    file["model"] |= options or {}
    return file


def byte_level(*steps, **more):
    stages = {"pre_tokenizer": pre.Sequence(list(steps)), "decoder": decoders.ByteLevel()}
    return train(pre.ByteLevel.alphabet(), **stages, **more)


def with_marks(**stages):
    decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    options = {"byte_fallback": True}
    return train(extra=BYTES, options=options, decoder=decoder, post_processor=START, **stages)


START = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
TOKENIZERS = {
    "smollm2": byte_level(pre.Digits(True), pre.ByteLevel(add_prefix_space=False)),
    "llama3": byte_level(
        pre.Split(Regex(LLAMA3_WORDS), "isolated"),
        pre.ByteLevel(add_prefix_space=False, use_regex=False),
        post_processor=processors.Sequence([processors.ByteLevel(), START]),
        extra=["aaaaaaa"],
        options={"ignore_merges": True},
    ),
    "llama2": with_marks(
        normalizer=normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    ),
    "first": with_marks(pre_tokenizer=pre.Metaspace(prepend_scheme="first", split=False)),
    "always": with_marks(pre_tokenizer=pre.Metaspace(prepend_scheme="always", split=False)),
}


def generate_tensors():
    generator = np.random.default_rng(1)
    width, hidden, vocabulary = 48, 80, CONFIG["vocab_size"]
    shapes = {"model.embed_tokens": (vocabulary, width), "lm_head": (vocabulary, width)}
    shapes["model.norm"] = (width,)
    for layer in range(CONFIG["num_hidden_layers"]):
        parts = {
            "input_layernorm": (width,),
            "self_attn.q_proj": (64, width),
            "self_attn.k_proj": (32, width),
            "self_attn.v_proj": (32, width),
            "self_attn.o_proj": (width, 64),
            "post_attention_layernorm": (width,),
            "mlp.gate_proj": (hidden, width),
            "mlp.up_proj": (hidden, width),
            "mlp.down_proj": (width, hidden),
        }
        shapes |= {f"model.layers.{layer}.{part}": shape for part, shape in parts.items()}
    tensors = {
        f"{name}.weight": generator.normal(0, 0.25 if len(shape) == 2 else 1, shape).astype("f4")
        for name, shape in shapes.items()
    }
    # The norms come in every type.
    tensors["model.norm.weight"] = tensors["model.norm.weight"].astype("f2")
    return tensors | {name: to_bf16(tensors[name]) for name in tensors if "input_layernorm" in name}


TENSORS = generate_tensors()


def next_token(tokens, tied=False):
    """The whole sequence at once, in float64, with no cache."""

    def weight(name):
        stored = TENSORS[f"{name}.weight"]
        return (from_bf16(stored) if stored.dtype == "u2" else stored).astype(float)

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + CONFIG["rms_norm_eps"]) * weight(name)

    def heads(x, name):
        return (x @ weight(name).T).reshape(len(tokens), -1, 16).swapaxes(0, 1)

    def rotate(x):
        angles = np.outer(range(len(tokens)), CONFIG["rope_theta"] ** -(np.arange(8) / 8))
        turned = (x[..., :8] + 1j * x[..., 8:]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], -1)

    x = weight("model.embed_tokens")[tokens]
    for layer in (f"model.layers.{i}" for i in range(CONFIG["num_hidden_layers"])):
        normed = norm(x, f"{layer}.input_layernorm")
        q, k, v = (heads(normed, f"{layer}.self_attn.{name}_proj") for name in "qkv")
        shares = np.tril(np.exp(rotate(q) @ rotate(k).repeat(2, 0).swapaxes(1, 2) / 4))
        attended = shares / shares.sum(-1, keepdims=True) @ v.repeat(2, 0)
        x = x + np.hstack(attended) @ weight(f"{layer}.self_attn.o_proj").T
        normed = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = (normed @ weight(f"{layer}.mlp.{name}_proj").T for name in ("gate", "up"))
        x = x + gate / (1 + np.exp(-gate)) * up @ weight(f"{layer}.mlp.down_proj").T
    output = weight("model.embed_tokens" if tied else "lm_head")
    return int(np.argmax(output @ norm(x[-1], "model.norm")))


def greedy(prompt, count, **options):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(next_token(tokens, **options))
    return tokens[len(prompt) :]


class Llama:
    def __init__(self, ctl, folder):
        self.ctl, self.folder = ctl, folder

    def load(self, tensors=TENSORS, tokenizer=TOKENIZERS["smollm2"], **settings):
        """The files are gone by the time that anything decodes."""
        (self.folder / "config.json").write_text(json.dumps(CONFIG | settings))
        (self.folder / "tokenizer.json").write_text(json.dumps(tokenizer))
        save(self.folder / "model.safetensors", tensors)
        self.ctl.run("load", self.folder, "--name", "tiny", "--replace")
        for file in self.folder.iterdir():
            file.unlink()

    def start(self, prompt, *options):
        command = [self.ctl.program.parent / "examples/decode", *options, "tiny", prompt]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, env=self.ctl.environment, **pipes)

    def run(self, prompt, *options, status=0):
        with self.start(prompt, *options) as process:
            out, err = process.communicate(timeout=TIMEOUT_SECONDS)
        assert process.returncode == status and (status or not err), err
        return err.decode() if status else out

    def ids(self, prompt, count):
        """The prompt's, and those that follow."""
        lines = self.run(prompt, "-i", "-n", str(count)).splitlines()
        return [[int(word) for word in line.split()] for line in lines]


@pytest.fixture(scope="module")
def service():
    with serve(os.environ["AMXGEMM_BUILD"]) as service:
        yield service


@pytest.fixture
def llama(service, tmp_path):
    return Llama(service, tmp_path)


@pytest.mark.parametrize("tied", [False, True])
def test_its_tokens_are_numpys(llama, tied):
    tensors = {name: array for name, array in TENSORS.items() if not (tied and "lm_head" in name)}
    llama.load(tensors, tie_word_embeddings=tied)
    for text in ["a", *PROMPTS[:2]]:
        prompt, added = llama.ids(text, 24)
        assert added == greedy(prompt, 24, tied=tied)
        assert len(set(added)) > 4


@pytest.mark.parametrize("kind", TOKENIZERS)
def test_text_goes_in_and_out_as_by_the_tokenizers_package(llama, kind):
    llama.load(tokenizer=TOKENIZERS[kind])
    tokenizer = Tokenizer.from_str(json.dumps(TOKENIZERS[kind]))
    for text in PROMPTS:
        assert llama.ids(text, 0) == [tokenizer.encode(text).ids, []]

    # A token may be part of a character, which the package replaces, so only ASCII is compared.
    _, added = llama.ids("the", 100)
    expected = "".join(tokenizer.decode([token], skip_special_tokens=False) for token in added)
    actual = llama.run("the", "-n", "100").decode("ascii", "ignore")
    assert actual == expected.encode("ascii", "ignore").decode() + "\n"


def test_it_stops_before_an_end_token(llama):
    llama.load()
    _, added = llama.ids("a", 24)
    end = added[10]
    llama.load(eos_token_id=[CONFIG["vocab_size"], end])
    assert llama.ids("a", 24)[1] == added[: added.index(end)]


def test_it_keeps_its_version_and_its_place_through_a_new_model_and_crashes(build, tmp_path):
    (tmp_path / "checkpoint").mkdir()
    with serve(build, "--state-dir", tmp_path / "state") as ctl:
        llama = Llama(ctl, tmp_path / "checkpoint")
        llama.load()
        expected = llama.run("a", "-i", "-n", "200")
        with llama.start("a", "-i", "-n", "200") as process:
            out = os.read(process.stdout.fileno(), 1)
            process.send_signal(signal.SIGSTOP)
            llama.load(TENSORS | {"lm_head.weight": -TENSORS["lm_head.weight"]})
            for _ in range(8):
                process.send_signal(signal.SIGCONT)
                out += os.read(process.stdout.fileno(), len(expected))
                ctl.daemon.send_signal(signal.SIGSTOP)
                time.sleep(0.01)  # in which the next call is made, and not answered
                process.send_signal(signal.SIGSTOP)
                ctl.restart()
            process.send_signal(signal.SIGCONT)
            rest, err = process.communicate(timeout=TIMEOUT_SECONDS)
        assert (out + rest, err) == (expected, b"")


@pytest.mark.parametrize(
    "settings, reason",
    [
        ({"model_type": "gemma"}, 'model_type is "gemma", and only llama is implemented'),
        ({"hidden_act": "gelu"}, 'hidden_act is "gelu"'),
        ({"attention_bias": True}, "attention_bias is true"),
        ({"rope_scaling": {"type": "linear", "factor": 2}}, 'type is "linear"'),
        ({"rope_parameters": {"rope_type": "yarn"}}, 'rope_type is "yarn"'),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor is not 1"),
        ({"hidden_size": "48"}, "needs a positive number for hidden_size"),
        ({"num_key_value_heads": 3}, "not a multiple of num_key_value_heads"),
        ({"intermediate_size": 96}, "is not the weight of 96 x 48"),
        ({"num_hidden_layers": 3}, "model.layers.2."),
        ({"max_position_embeddings": 64}, "exceed the model's 64 positions"),
        ({"tokenizer": TOKENIZERS["smollm2"] | {"normalizer": {"type": "NFC"}}}, "NFC"),
        ({"tokenizer": {"model": {"type": "Unigram"}}}, 'type is "Unigram"'),
    ],
)
def test_it_refuses_what_it_would_get_wrong(llama, settings, reason):
    llama.load(**settings)
    assert reason in llama.run("the", status=1)


def test_it_refuses_a_prompt_that_is_no_text(llama):
    llama.load()
    assert "not UTF-8" in llama.run(b"caf\xe9", status=1)
    assert "the prompt is empty" in llama.run("", status=1)


def test_it_says_why_a_gguf_will_not_do(llama):
    model = save_gguf(llama.folder / "m.gguf", {"w": Encoded.random("Q8_0", (2, 32))})
    llama.ctl.run("load", model, "--name=tiny", "--replace")
    assert "no config.json: it is from a GGUF" in llama.run("the", status=1)
