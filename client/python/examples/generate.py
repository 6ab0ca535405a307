"""Several forked workers generate text from one copy of a model.

Usage, with a daemon running: generate.py [MODEL]
"""

import multiprocessing
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import amxgemm.torch

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = [
    "What is the capital of France?",
    "Name three primary colours.",
    "Why is the sky blue?",
    "What does a compiler do?",
]

tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
amxgemm.torch.share(model, MODEL)


def answer(question: str) -> str:
    chat = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    tokens = model.generate(**prompt, max_new_tokens=40, do_sample=False)
    return tokenizer.decode(tokens[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)


answer("Hello")  # a warm-up, whose lazy imports the workers then share
with multiprocessing.get_context("fork").Pool(len(QUESTIONS)) as workers:
    for question, reply in zip(QUESTIONS, workers.map(answer, QUESTIONS), strict=True):
        print(f"{question}\n    {reply}")
