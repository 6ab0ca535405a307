# make test-fuzz                    a short, seeded run of every fuzz target
# make test-fuzz FUZZ_SECONDS=600   a long run of each, which goes on from the last one's corpus
#
# FUZZ="npy ring" picks targets. Each tests/fuzz/*/fuzz_*.c is one, and the other C files of its
# folder are linked into it. An input that fails is saved in build/fuzz/, and to see it fail again:
#
#     build/fuzz/fuzz_npy build/fuzz/npy-crash-*

FUZZ_SOURCES := $(wildcard tests/fuzz/*/fuzz_*.c)
FUZZ ?= $(patsubst fuzz_%.c,%,$(notdir $(FUZZ_SOURCES)))
FUZZ_BUILD := BUILD=$(BUILD)/fuzz CC=clang CXX=clang++ CFLAGS="-O1 -g1" CXXFLAGS=-O0 \
	SANITIZE=address,undefined KERNELS_FROM=$(BUILD)

.PHONY: test-fuzz
test-fuzz:
	@.ci/packages install build examples fuzz
	@$(MAKE) $(PARALLEL) kernels
	@$(MAKE) $(PARALLEL) --keep-going $(FUZZ_BUILD) FUZZING=1 $(FUZZ:%=fuzz-%)

ifdef FUZZING

# Only the code that judges input guides the search.
FUZZ_GUIDES := client/ctl proto daemon/server daemon/sched daemon/tenant daemon/store \
	daemon/gemm/experts client/examples
$(addprefix $(BUILD)/obj/,$(addsuffix /%.o,$(FUZZ_GUIDES))): \
	EXTRA_FLAGS += -fsanitize=fuzzer-no-link

# The kernels see only packed copies, and only the portable ones run. Neither oneDNN nor TBB gets
# any input. Instrumenting them would only slow the build.
FUZZ_BYSTANDERS := $(addprefix $(BUILD)/obj/daemon/,gemm/onednn/%.o platform/arena.o)
$(FUZZ_BYSTANDERS): override SANITIZERS :=
$(FUZZ_BYSTANDERS): override CFLAGS := -O0

fuzz_programs_in = $(patsubst $1/%.c,$(BUILD)/%,$(wildcard $1/fuzz_*.c))
fuzz_helpers_in = $(filter-out $(BUILD)/obj/$1/fuzz_%,$(call objects_in,$1 tests/fuzz))

# tests/fuzz/files has a mapped_file.c of its own.
FUZZ_READERS := $(filter-out %/mapped_file.o,$(call objects_under,client/ctl/readers)) \
	$(patsubst %,$(BUILD)/obj/client/ctl/%.o,commands/selection commands/storing problem terminal)
$(call fuzz_programs_in,tests/fuzz/files): $(BUILD)/%: $(BUILD)/obj/tests/fuzz/files/%.o \
		$(call fuzz_helpers_in,tests/fuzz/files) $(FUZZ_READERS) \
		$(BUILD)/obj/proto/dtype.o $(BUILD)/obj/proto/blocks.o
	$(call link,-fsanitize=fuzzer -ljansson)

FUZZ_WRAPPED := clock_gettime content_create getsockopt id_from_hash mailbox_await \
	reaper_take segment_open waiter_again
$(call fuzz_programs_in,tests/fuzz/daemon): $(BUILD)/%: $(BUILD)/obj/tests/fuzz/daemon/%.o \
		$(call fuzz_helpers_in,tests/fuzz/daemon) $(filter-out %/main.o,$(DAEMON_OBJECTS)) \
		$(ENGINE_OBJECTS) $(PROTO_OBJECTS)
	$(call link,-fsanitize=fuzzer $(FUZZ_WRAPPED:%=-Xlinker --wrap=%) $(DAEMON_LIBRARIES))

$(BUILD)/fuzz_decode: $(call objects_of,tests/fuzz/examples/fuzz_decode.c tests/fuzz/fuzz.c \
		client/examples/config.c client/examples/tokenizer.c)
	$(call link,-fsanitize=fuzzer -ljansson -lonig -lm)

# A few seconds each.
FUZZ_RUNS_decode := 20000
FUZZ_RUNS_npy := 20000
FUZZ_RUNS_safetensors := 20000
FUZZ_RUNS_gguf := 15000
FUZZ_RUNS_schemes := 10000
FUZZ_RUNS_config := 5000
FUZZ_RUNS_index := 10000
FUZZ_RUNS_modules := 3000
FUZZ_RUNS_ring := 15000
FUZZ_RUNS_label := 15000
FUZZ_RUNS_roster := 5000
FUZZ_RUNS_manifest := 30000
FUZZ_RUNS_journal := 5000
FUZZ_RUNS_state := 1000
FUZZ_RUNS_messages := 5000

# Keeping inputs for the values that they compare would swamp the slow search of the messages.
ifdef FUZZ_SECONDS
FUZZ_CORPUS = $(BUILD)/corpus/$*
FUZZ_OPTIONS = -max_total_time=$(FUZZ_SECONDS) -use_value_profile=$(if $(filter messages,$*),0,1)
else
FUZZ_CORPUS = $(BUILD)/short/$*
FUZZ_OPTIONS = -runs=$(FUZZ_RUNS_$*) -seed=1 -reload=0
endif

# The product's own output is dropped. Of libFuzzer's, a success shows only the last count.
fuzz-%: $(BUILD)/fuzz_%
	@rm -rf $(BUILD)/short/$* && mkdir -p $(FUZZ_CORPUS)
	@$< --seeds=$(FUZZ_CORPUS) $(FUZZ_OPTIONS) -timeout=20 -close_fd_mask=3 \
		-artifact_prefix=$(BUILD)/$*- $(FUZZ_CORPUS) 2>$(BUILD)/$*.log || \
		{ grep -v '^#[0-9]' $(BUILD)/$*.log; exit 1; }
	@sed -n 's/^#\([0-9]*\)\sDONE */FUZZ $*: \1 runs, /p' $(BUILD)/$*.log

endif
