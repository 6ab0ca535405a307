# make test-llama    tests/ggml: the backend under llama.cpp, llama-cpp-python and test-backend-ops.
#                    The first run builds llama.cpp, which takes long, so .ci/run leaves it out.
#   LLAMA_BIN=path   the programs and libraries of a build that you have, with LLAMA_OPTIONS
#   OPTIONS=...      for pytest
# make bench-llama MODELS="a.gguf b.gguf"    llama.cpp with and without the backend
#   OPTIONS=...      for the script; --help lists them

LLAMA_BUILD := $(BUILD)/llama/build
LLAMA_BIN ?= $(LLAMA_BUILD)/bin
LLAMA_VENV := $(BUILD)/llama/venv
LLAMA_PROGRAMS := test-backend-ops llama-bench llama-perplexity llama-server ggml-rpc-server
# The RPC backend stands in for a GPU. The others would need the network.
LLAMA_OPTIONS := -DCMAKE_BUILD_TYPE=Release -DGGML_RPC=ON -DLLAMA_OPENSSL=OFF \
	-DLLAMA_USE_PREBUILT_UI=OFF

$(LLAMA_BUILD)/bin: $(GGML_IDENTITY)
	@.ci/packages install llama
	cmake --fresh -S $(GGML_SOURCE) -B $(LLAMA_BUILD) $(LLAMA_OPTIONS)
	@$(MAKE) $(PARALLEL) -C $(LLAMA_BUILD) $(LLAMA_PROGRAMS)
	@touch $@

$(LLAMA_VENV)/ready: tests/ggml/requirements.txt
	@.ci/packages install python
	/usr/bin/python3 -m venv $(LLAMA_VENV)
	$(LLAMA_VENV)/bin/pip install --quiet --requirement $<
	@touch $@

WITH_LLAMA = LLAMA_BIN=$(abspath $(LLAMA_BIN)) PYTHONDONTWRITEBYTECODE=1 \
	PYTHONPATH=$(abspath tests/ctl):$(abspath $(LLAMA_SDIST)):$(GGML_SOURCE)/gguf-py \
	$(LLAMA_VENV)/bin/python

.PHONY: llama-programs test-llama bench-llama
llama-programs: all $(GGML_BACKEND) $(LLAMA_BIN) $(LLAMA_VENV)/ready

test-llama: llama-programs $(LLAMA_SDIST)/ready
	@$(WITH_LLAMA) $(PYTEST) tests/ggml $(OPTIONS)

bench-llama: llama-programs
	@$(if $(TEXT),,.ci/packages install text)
	@$(WITH_LLAMA) bench/models/llama.py $(text) $(MODELS) $(OPTIONS)
