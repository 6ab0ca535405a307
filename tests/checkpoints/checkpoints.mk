# make test-checkpoints   tests/checkpoints: loads what the formats' own tools write, and compares
#                         values and sizes. It takes minutes and PyTorch, so .ci/run leaves it out.
#   PYTHON=path           as for test-torch
#   LLAMA_QUANTIZE=path   llama.cpp's program, if it is not on the PATH; conda-forge has it
#   GGUF="paths"          real models to check as well

LLAMA_QUANTIZE ?= llama-quantize
CHECKPOINTS_VENV := $(BUILD)/checkpoints-venv

# The last two would replace a CPU build of torch, and need only what the file lists.
$(CHECKPOINTS_VENV)/ready: tests/checkpoints/requirements.txt
	@.ci/packages install python
	$(PYTHON) -m venv --system-site-packages $(CHECKPOINTS_VENV)
	$(CHECKPOINTS_VENV)/bin/pip install --quiet --requirement $<
	$(CHECKPOINTS_VENV)/bin/pip install --quiet --no-deps autoawq==0.2.9 gptqmodel==7.7.0
	@touch $@

# GPTQModel's default number of workers fails on two CPUs, and compiling would take most of its time.
.PHONY: test-checkpoints
test-checkpoints: $(BUILD)/amxgemmd $(BUILD)/amxgemmctl $(CHECKPOINTS_VENV)/ready
	@PYTHONPATH=$(abspath tests/ctl) LLAMA_QUANTIZE="$(LLAMA_QUANTIZE)" GGUF="$(GGUF)" \
		GPTQMODEL_CPU_WORKERS=2 TORCHDYNAMO_DISABLE=1 \
		$(CHECKPOINTS_VENV)/bin/python -B $(PYTEST) tests/checkpoints
