"""Where the backend and llama.cpp were built."""

import os
from pathlib import Path

BUILD = Path(os.environ["AMXGEMM_BUILD"])
BACKEND = BUILD / "libggml-amxgemm.so"
LLAMA_BIN = Path(os.environ["LLAMA_BIN"])
