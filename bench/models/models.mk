# make bench-tokens       that f32 weights give the greedy tokens of plain PyTorch
# make bench-perplexity   what each stored type costs in perplexity; TEXT=file for another text
#   FILES="a.gguf b.gguf" instead, what the arithmetic costs on these files of the model
# make bench-outliers     the error that quantising A adds to a row, and the time of the products
#   BASELINE=folder       an earlier build to time beside this one, after `make python-programs`
# make bench-workers      eight workers against eight on plain PyTorch: tokens a second, and memory
# make bench-single       one worker against plain PyTorch, decoding or encoding a batch
# make bench-embeddings   the memory of four gunicorn workers, against plain PyTorch's
# make bench-architectures  that each of transformers' architectures gives PyTorch's output
#   MODEL=name            a folder or a name on the model hub; SmolLM2-135M-Instruct by default
#   OPTIONS=...           for the script; --help lists them
# They take a few minutes each, in the environment of `make test-torch`. Some architectures also need
# scipy, pillow, timm and torchvision there.
#
# make bench-compression  the bytes and time that compressing bf16 weights saves; it needs no torch
#   MODEL and OPTIONS as above, with SmolLM2-360M-Instruct by default; COMPRESS, ISA and PAIRS too

# Newton's Opticks, which is in the public domain, from the test data of Debian's golang-src.
OPTICKS := /usr/share/go-*/src/testdata/Isaac.Newton-Opticks.txt
text = $(or $(TEXT),"$$(ls $(OPTICKS) | tail -n 1)")
evaluate = @$(WITH_PACKAGE) $(TORCH_VENV)/bin/python bench/models/$1.py $2 \
	$(addprefix --model=,$(MODEL)) $(OPTIONS)

# PyTorch's threads otherwise spin, which is not its best when there are more of them than cores.
bench-workers: export OMP_WAIT_POLICY ?= PASSIVE

PLAIN_EVALUATIONS := $(addprefix bench-,tokens workers single embeddings architectures)
.PHONY: $(PLAIN_EVALUATIONS) bench-perplexity bench-outliers
$(PLAIN_EVALUATIONS): bench-%: python-programs $(TORCH_READY)
	$(call evaluate,$*)

bench-perplexity: python-programs $(TORCH_READY)
	@$(if $(TEXT),,.ci/packages install text)
	$(call evaluate,$(if $(FILES),gguf_)perplexity,$(text) $(FILES))

ACTIVATIONS := $(BUILD)/activations/$(subst /,-,$(or $(MODEL),default)$(TEXT)).npz
$(ACTIVATIONS): bench/models/activations.py bench/models/common.py $(TEXT) $(TORCH_READY)
	@$(if $(TEXT),,.ci/packages install text)
	@mkdir -p $(@D)
	@$(WITH_PACKAGE) $(TORCH_VENV)/bin/python $< $(text) $@ $(addprefix --model=,$(MODEL))

# The baseline's package is the client of both, since a daemon serves older libraries.
bench-outliers: python-programs $(ACTIVATIONS)
	@$(WITH_PACKAGE) PYTHONPATH=$(or $(BASELINE),$(BUILD))/python:tests/ctl \
		$(TORCH_VENV)/bin/python bench/models/outliers.py $(ACTIVATIONS) \
		$(addprefix --baseline=,$(BASELINE)) $(addprefix --pairs=,$(PAIRS)) $(OPTIONS)

# NumPy and pytest, which tests/ctl's daemon imports, are the system's.
HUB_VENV := $(BUILD)/hub-venv
$(HUB_VENV)/ready:
	@.ci/packages install test
	/usr/bin/python3 -m venv --system-site-packages $(HUB_VENV)
	$(HUB_VENV)/bin/pip install --quiet huggingface_hub
	@touch $@

.PHONY: bench-compression
bench-compression: python-programs $(HUB_VENV)/ready
	@$(WITH_PACKAGE) $(HUB_VENV)/bin/python bench/models/compression.py \
		$(addprefix --model=,$(MODEL)) $(addprefix --compress=,$(COMPRESS)) \
		$(addprefix --isa=,$(ISA)) $(addprefix --pairs=,$(PAIRS)) $(OPTIONS)
