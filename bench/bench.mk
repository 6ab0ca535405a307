# make bench                every suite; about a quarter of an hour on two cores
#   QUICK=1                 a little of each, in under a minute
#   SUITE=gemma|decode|narrow    one client's speed against oneDNN; or SHAPE=MxKxN
#                           narrow also times the engine alone, on one thread
#   SUITE=awkward           speed on odd sizes, strides of 4 KiB, and BERT's and Llama's layers
#   SUITE=cycles|tuning|memory   operations a cycle, the autotuner, registering and sharing
#   SUITE=quantised|fusion  f16 and quantised weights against bf16; the cost of bias and GELU
#   SUITE=crowd|lone        many clients, or one, decoding through a model against oneDNN
#   SUITE=scaling           time and memory with ten times the M, the weights or the clients
#   SUITE=transport|fairness|idle    ring against socket, small beside large, CPU time at rest
#   SUITE=users             one user beside another with 64 connections; it needs root
#   SUITE=experts           a layer of experts against the memory's speed, and with GGML against ggml
#   SUITE=restart           how soon a new daemon answers, on 2 GB of kept weights
#   SUITE=state             starting on 4 GB in a state folder, against loading it again; it
#                           needs 8 GB of disk in $(BUILD), and 13 GB of memory
#   SUITE=simulated         the scheduler on servers of 64 and 128 cores, in virtual time
#   SUITE=layers|convoys|products    a small model, a crowd, and single products, beside what the
#                           simulator predicts
#   BASELINE=dir            those three, against the amxgemmd in another build's folder
#   SUITE="gemma decode"    several
#   CLIENTS=n WEIGHTS=n     one row of the crowd, by default 8 clients on 24 weights
#   TYPE=f32|bf16|s8|u8s8   the suites that can run this type, with it alone
#   ONEDNN=prefix           compare with the oneDNN in prefix/include and prefix/lib
#   PEERS=prefix            adds SUITE=peers: oneDNN against the oneMKL and OpenBLAS in prefix/lib
#                           (if OpenBLAS names an older core than yours, set OPENBLAS_CORETYPE)
#   GGML=prefix             adds SUITE=ggml: GGUF's block types against the ggml in prefix/include
#                           and prefix/lib, built for this CPU; FORMAT=q4_k runs one of them
#   COMPRESS=auto|on|off    the daemon's --compress
#   ISA=name BACKEND=name THREADS=n PAIRS=n SEED=n
# It prints a table, and writes the same as JSON to $(BUILD)/bench/results.json. If gemma or
# decode ran, it draws them in $(BUILD)/bench/chart.svg.
#
# make bench-chart          draws the last run's results again
# make amx-report           the tests and the benchmark, as $(BUILD)/amx-report.md; same options

BENCH_SHARED := $(patsubst %,$(BUILD)/obj/bench/harness/%.o,histogram worker workload) \
	$(BUILD)/obj/daemon/platform/mapping.o $(BUILD)/obj/proto/blocks.o
BENCH_OBJECTS := $(call objects_in,bench bench/harness bench/simulator bench/suites tests/manager \
	tests/runner)
# All of the scheduler but its host in the daemon.
SCHEDULE_OBJECTS := $(filter-out $(addprefix %/,dispatcher.o mailbox.o port.o watch.o), \
	$(call objects_in,daemon/sched))

BENCH_PARTS := $(BENCH_OBJECTS) $(SCHEDULE_OBJECTS) $(ENGINE_OBJECTS) $(PROTO_OBJECTS)
$(BUILD)/bench/bench: $(BENCH_PARTS) $(BUILD)/libamxgemm.a
	$(call link,-ljansson -lm $(ENGINE_LIBRARIES))

# An older daemon takes only a library as old, so both sides get the baseline's. That may lack calls
# that other suites make.
.PHONY: $(BUILD)/bench/bench_baseline
$(BUILD)/bench/bench_baseline: $(BENCH_PARTS) $(BASELINE)/libamxgemm.a
	$(call link,-no-pie -Xlinker --unresolved-symbols=ignore-in-object-files -ljansson -lm \
		$(ENGINE_LIBRARIES))
BENCH := $(BUILD)/bench/bench$(if $(BASELINE),_baseline)
SUITE ?= $(if $(BASELINE),layers convoys products)

# Built every time, since ONEDNN may name another library than the last time.
ONEDNN_FLAGS = $(if $(ONEDNN),-isystem $(ONEDNN)/include -L$(ONEDNN)/lib \
	-Xlinker -rpath=$(abspath $(ONEDNN))/lib)
.PHONY: $(BUILD)/bench/onednn_peer
$(BUILD)/bench/onednn_peer: bench/peers/onednn.c $(BENCH_SHARED)
	@$(if $(ONEDNN),test -e $(ONEDNN)/lib/libdnnl.so || \
		{ echo "ONEDNN=$(ONEDNN) has no lib/libdnnl.so" >&2; exit 1; })
	$(call link,$(C_DIALECT) $(INCLUDES) $(WARNINGS) $< $(ONEDNN_FLAGS) -ldnnl -lm)

# Likewise for PEERS.
BLAS_PEERS := $(BUILD)/bench/mkl_peer $(BUILD)/bench/openblas_peer
BLAS_LIBRARY_mkl := mkl_rt
BLAS_LIBRARY_openblas := openblas
.PHONY: $(BLAS_PEERS)
$(BLAS_PEERS): $(BUILD)/bench/%_peer: $(BUILD)/obj/bench/peers/%.o \
		$(BUILD)/obj/bench/peers/blas.o $(BENCH_SHARED)
	@test -e $(PEERS)/lib/lib$(BLAS_LIBRARY_$*).so || \
		{ echo "PEERS=$(PEERS) has no lib/lib$(BLAS_LIBRARY_$*).so" >&2; exit 1; }
	$(call link,-L$(PEERS)/lib -Xlinker -rpath=$(abspath $(PEERS))/lib -l$(BLAS_LIBRARY_$*) -lm)

# And for GGML.
GGML_PEERS := $(BUILD)/bench/ggml_peer $(BUILD)/bench/ggml_experts_peer
.PHONY: $(GGML_PEERS)
$(GGML_PEERS): $(BUILD)/bench/%_peer: bench/peers/%.c $(BENCH_SHARED) \
		$(BUILD)/obj/bench/harness/mixture.o
	@test -e $(GGML)/lib/libggml-cpu.so || \
		{ echo "GGML=$(GGML) has no lib/libggml-cpu.so" >&2; exit 1; }
	$(call link,$(C_DIALECT) $(INCLUDES) $(WARNINGS) $< -isystem $(GGML)/include -L$(GGML)/lib \
		-Xlinker -rpath=$(abspath $(GGML))/lib -lggml-cpu -lggml-base -lm)

BENCH_FLAGS = $(if $(QUICK),--quick) $(addprefix --suite=,$(SUITE)) $(addprefix --shape=,$(SHAPE)) \
	$(addprefix --type=,$(TYPE)) $(addprefix --isa=,$(ISA)) $(addprefix --threads=,$(THREADS)) \
	$(addprefix --pairs=,$(PAIRS)) $(addprefix --backend=,$(BACKEND)) $(addprefix --seed=,$(SEED)) \
	$(addprefix --clients=,$(CLIENTS)) $(addprefix --weights=,$(WEIGHTS)) \
	$(addprefix --compress=,$(COMPRESS)) $(if $(PEERS),--peers) $(if $(GGML),--ggml) \
	$(addprefix --format=,$(FORMAT)) $(addprefix --baseline=,$(BASELINE))

.PHONY: amx-report bench bench-chart bench-programs
bench-programs: all $(BENCH) $(BUILD)/bench/onednn_peer $(if $(PEERS),$(BLAS_PEERS)) \
	$(if $(GGML),$(GGML_PEERS))

bench:
	@.ci/packages install build
	@$(MAKE) $(PARALLEL) bench-programs
	@$(BENCH) $(BENCH_FLAGS) $(BUILD)
	@! grep -qE '"suite": "(gemma|decode)"' $(BUILD)/bench/results.json || $(MAKE) bench-chart

bench-chart:
	@.ci/packages install chart
	@/usr/bin/python3 -B bench/chart.py $(BUILD)/bench/results.json $(BUILD)/bench/chart.svg

amx-report:
	@mkdir -p $(BUILD)
	@bench/amx_report.sh $(BUILD)/amx-report.md $(MAKE)

include bench/models/models.mk
