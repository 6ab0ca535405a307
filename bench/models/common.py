"""What the evaluations on PyTorch share: their options, the model, a text, and greedy decoding."""

import argparse
import multiprocessing
import re
import sys
from pathlib import Path

import torch
import transformers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

FORK = multiprocessing.get_context("fork")
BATCH = torch.arange(1000, 1000 + 8 * 64).view(8, 64)  # of tokens, for an encoder
WINDOW = 512
SKIPPED_CHARACTERS = 20_000  # past the title pages and prefaces

PROMPTS = [
    "The capital of France is",
    "Once upon a time, in a village by the sea,",
    "def fibonacci(n):",
    "Water boils at",
    "The three laws of motion state that",
    "To bake a loaf of bread, first",
    "In 1969, the first",
    "A prime number is",
    "Dear neighbour, I am writing to",
    "The difference between a virus and a bacterium is",
    "SELECT name FROM",
    "Photosynthesis is the process by which",
    "The quickest way to sort a list",
    "On a cold morning in January,",
    "Translate into German: the house is small.",
    "The Roman Empire fell because",
    "Twelve times twelve equals",
    "A good night's sleep helps",
    "The rules of chess are",
    "Why do leaves change colour in autumn?",
]


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    return parser


def load(model: str) -> transformers.PreTrainedModel:
    return transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)


def pss(pid: int) -> int:
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return 1024 * int(re.findall(r"^Pss: +(\d+)", rollup, re.MULTILINE)[0])


def read_windows(model: str, path: Path, windows: int) -> torch.Tensor:
    """Consecutive tokens of a text, in rows of WINDOW."""
    text = path.read_text(encoding="utf-8")[SKIPPED_CHARACTERS:]
    count = windows * WINDOW
    tokens = transformers.AutoTokenizer.from_pretrained(model)(text)["input_ids"][:count]
    if len(tokens) < count:
        sys.exit(f"{path} gives {len(tokens)} tokens, and {count} are needed")
    return torch.tensor(tokens).view(-1, WINDOW)


def generate(model: transformers.PreTrainedModel, prompt: list[int], count: int) -> list[int]:
    options = {"min_new_tokens": count, "max_new_tokens": count, "do_sample": False}
    with torch.inference_mode():
        return model.generate(torch.tensor([prompt]), **options)[0, len(prompt) :].tolist()
