# make test            installs what is missing, builds, and runs everything below
# make test-emulator   tests/emulator: the AMX emulator, on which the other tests run AMX code
# make test-unit       tests/unit: the engine, the policy and the platform, linked directly
# make test-service    tests/service: the library against a real daemon
# make test-ctl        tests/ctl: amxgemmctl against NumPy, the demo and the example that decodes
#
# make test-quick      `make test` without the emulator's own tests and the slowest of the others
# make check           a quick check before a commit: that without tests/service/sharing, the Python
#                      package's tests, and `make lint` without clang-tidy
#
# make test-races      the tests of concurrency, under ThreadSanitizer
# make test-soak       ten minutes of 256 clients that come and go; `make test` runs a few seconds
# make test-kills      200 kills of loaders and the daemon in each of three settings; SEED=n varies them
# make test-builds     that -O0, -O3 and link-time optimisation give the same bits
# make test-debian13   `make test` in a Debian 13 root, for its oneDNN and GCC; needs root
#
# Each test_*.c is a program. The other C files of its folder (for tests/service, of its harness)
# and of tests/support are linked into it. Tests find the daemon and amxgemmctl in $AMXGEMM_BUILD.

test_programs_in = $(patsubst %.c,$(BUILD)/%,$(wildcard $1/test_*.c))
test_helpers_in = $(filter-out $(BUILD)/obj/$1/test_%,$(call objects_in,$1 tests/support))
UNIT_TESTS := $(call test_programs_in,tests/unit)
SERVICE_TESTS := $(call test_programs_in,tests/service/*)
CTL_VENV := $(BUILD)/ctl-venv

include tests/emulator/emulator.mk

export AMXGEMM_BUILD := $(abspath $(BUILD))

# The oracle's loop does as much arithmetic as the kernels, on its own copies of the matrices.
$(BUILD)/obj/tests/support/product.o: override SANITIZERS :=
$(BUILD)/obj/tests/support/product.o: override CFLAGS := -O3 -g1 -fassociative-math -fno-signed-zeros
# Most of a test's time goes on single elements, whose functions -fPIC would keep from being inlined.
$(BUILD)/obj/tests/support/matrix.o: override CFLAGS := -O3 -g1 -fno-semantic-interposition

# Checks on every scope and on every addition to a pointer would keep the kernels' sums in memory,
# and make them eight times slower again. Their loads and stores are still checked.
LIGHTER_CHECKS := -fno-sanitize=pointer-overflow -fno-sanitize-address-use-after-scope
# Instrumented, a kernel takes up to half a minute to compile at -O2. Only those that the tests
# spend longest in win that back.
BUSY_KERNELS := $(filter %_portable.o $(BUILD)/obj/daemon/gemm/formats/f32/%,$(KERNEL_OBJECTS))
$(KERNEL_OBJECTS): EXTRA_FLAGS += $(if $(SANITIZERS),$(LIGHTER_CHECKS) \
	$(if $(filter $@,$(BUSY_KERNELS)),-O2,-O1))

# A build that would not instrument the kernels takes them ready-made from another.
ifdef KERNELS_FROM
$(KERNEL_OBJECTS): $(BUILD)/%: $(KERNELS_FROM)/%
	@mkdir -p $(@D) && cp $< $@
endif

.PHONY: kernels
kernels: $(KERNEL_OBJECTS)
	@:

# $(call run_each,programs) runs every one, and fails at the end if any did.
run_each = @failed=; for program in $1; do $$program || failed="$$failed $$program"; done; \
	[ -z "$$failed" ] || { echo "FAILED:$$failed"; exit 1; }

# From these the linker takes only what a unit test uses. Each needs only those that follow it.
UNIT_ARCHIVES := $(addprefix $(BUILD)/obj/,helpers.a daemon.a library.a)
$(BUILD)/obj/helpers.a: $(call test_helpers_in,tests/unit) $(call objects_in,bench/simulator tests/runner)
$(BUILD)/obj/daemon.a: $(filter-out %/main.o,$(DAEMON_OBJECTS)) $(ENGINE_OBJECTS)
$(BUILD)/obj/library.a: $(LIBRARY_OBJECTS)
$(UNIT_ARCHIVES):
	@rm -f $@ && $(AR) qcsT $@ $^

$(BUILD)/tests/unit/%: $(BUILD)/obj/tests/unit/%.o $(UNIT_ARCHIVES)
	$(call link,-lcmocka $(DAEMON_LIBRARIES))

$(BUILD)/tests/service/%: $(BUILD)/obj/tests/service/%.o \
		$(call objects_in,tests/service/harness tests/support tests/manager) \
		$(PROTO_OBJECTS) $(BUILD)/libamxgemm.a
	$(call link,-lcmocka -ljansson -lxxhash -lm)

CENSUS := $(BUILD)/tests/census.so
$(CENSUS): $(BUILD)/obj/tests/census/census.o
	$(call link,-shared)

FAULTS := $(BUILD)/tests/faults.so
$(BUILD)/obj/tests/faults/faults.o: override SANITIZERS :=
$(FAULTS): $(BUILD)/obj/tests/faults/faults.o
	$(call link,-shared -ldl)

# These run one at a time, with nothing beside them: the first need cores at the same moment to
# find a race, and the second compare what clients get of the daemon's time.
CONCURRENCY_TESTS := $(filter $(addprefix %/test_,crowd lifetimes memory reconnect replace \
	rings rollouts shared_handle stages stalls stopping threads tickets transient uploads),$(SERVICE_TESTS))
SHARING_TESTS := $(call test_programs_in,tests/service/sharing)
SERIAL_TESTS := $(sort $(CONCURRENCY_TESTS) $(SHARING_TESTS) \
	$(filter %/test_damage,$(SERVICE_TESTS)))

# These restart the daemon hundreds of times, and so go first.
CRASH_TESTS := $(addprefix %/,test_compound_changes test_state_faults)

UNIT_RUNS := $(UNIT_TESTS:=.run)
SERVICE_RUNS := $(addsuffix .run,$(filter-out $(SERIAL_TESTS),$(SERVICE_TESTS)))
SERVICE_NEEDS := $(PRODUCTS) $(CENSUS) $(FAULTS) $(EMULATOR)
SIDE_BY_SIDE = $(PARALLEL) --keep-going --output-sync=target

.PHONY: $(UNIT_RUNS) $(SERVICE_RUNS)
$(UNIT_RUNS): %.run: % $(EMULATOR)
	@$(EMULATED) $< 2>&1

$(SERVICE_RUNS): %.run: % $(SERVICE_NEEDS)
	@$< 2>&1

.PHONY: check test-quick test-builds test-debian13 test test-programs test-unit test-service test-ctl
test:
	@.ci/packages install build test demo
	@$(MAKE) $(PARALLEL) test-programs
	@$(MAKE) $(SIDE_BY_SIDE) $(filter $(CRASH_TESTS:=.run),$(SERVICE_RUNS)) test-ctl $(UNIT_RUNS) \
		$(filter-out $(CRASH_TESTS:=.run),$(SERVICE_RUNS)) test-emulator
	$(call run_each,$(SERIAL_TESTS))

# The sweeps of shapes are slow, and their matrices end at guard pages even without a sanitizer.
# The tests of users' shares judge time. The emulator is not part of the product.
SLOW_TESTS := $(CRASH_TESTS) $(addprefix %/,test_invariance test_layers test_equality test_users)
without_slow = $(filter-out $(SLOW_TESTS) $(SLOW_TESTS:=.run),$1)

test-quick:
	@.ci/packages install build test demo
	@$(MAKE) $(PARALLEL) test-programs
	@$(MAKE) $(SIDE_BY_SIDE) test-ctl $(call without_slow,$(UNIT_RUNS) $(SERVICE_RUNS))
	$(call run_each,$(call without_slow,$(SERIAL_TESTS)))

check:
	@.ci/packages install build test demo lint python
	@$(MAKE) $(PARALLEL) test-programs wheel $(QUICK_LINTS)
	@$(MAKE) $(SIDE_BY_SIDE) test-ctl test-python $(call without_slow,$(UNIT_RUNS) $(SERVICE_RUNS))
	$(call run_each,$(filter-out $(SHARING_TESTS),$(SERIAL_TESTS)))

test-programs: $(CTL_VENV)/installed all $(WORKER) $(DECODE) $(CENSUS) $(FAULTS) $(EMULATOR) \
	$(EMULATOR_TESTS) $(UNIT_TESTS) $(SERVICE_TESTS)

test-unit: $(UNIT_TESTS) $(EMULATOR)
	@$(MAKE) $(SIDE_BY_SIDE) $(UNIT_RUNS)

test-service: $(SERVICE_TESTS) $(SERVICE_NEEDS)
	@$(MAKE) $(SIDE_BY_SIDE) $(SERVICE_RUNS)
	$(call run_each,$(SERIAL_TESTS))

# Debian's own Python, which has the packages installed above whatever else is on the PATH. The
# packages that write users' files go on top, in versions that Debian lacks.
$(CTL_VENV)/installed: tests/ctl/requirements.txt
	@/usr/bin/python3 -m venv --clear --system-site-packages $(CTL_VENV)
	@$(CTL_VENV)/bin/pip install --quiet --no-deps --ignore-installed --requirement $<
	@touch $@

test-ctl: all $(WORKER) $(DECODE) $(CTL_VENV)/installed
	@$(CTL_VENV)/bin/python -B -m pytest -q -p no:cacheprovider tests/ctl

SOAK_SECONDS ?= 600
.PHONY: test-soak
test-soak: $(BUILD)/tests/service/sharing/test_soak $(BUILD)/amxgemmd
	@SOAK_SECONDS=$(SOAK_SECONDS) $<

KILLS ?= 200
.PHONY: test-kills
test-kills: $(BUILD)/tests/service/restarts/test_kills $(PRODUCTS)
	@KILLS=$(KILLS) $<

# ThreadSanitizer cannot see into TBB, and would take the tasks that it passes on for races. The
# kernels touch only what the code around them does too.
ifeq ($(SANITIZE),thread)
$(BUILD)/obj/daemon/platform/arena.o: override SANITIZERS :=
endif
RACE_TESTS := $(BUILD)/tests/unit/test_pool $(BUILD)/tests/unit/test_round $(BUILD)/tests/unit/test_ring $(CONCURRENCY_TESTS)
RACE_BUILD := BUILD=$(BUILD)/races SANITIZE=thread CFLAGS="-O1 -g1" KERNELS_FROM=$(BUILD)
# Each of the many daemons would otherwise sleep for a second as it exits.
RACE_OPTIONS := halt_on_error=1 atexit_sleep_ms=0 suppressions=$(abspath tests/races.supp)

.PHONY: build-races test-races race-programs race-runs
build-races:
	@.ci/packages install build test
	@$(MAKE) $(PARALLEL) kernels
	@$(MAKE) $(PARALLEL) $(RACE_BUILD) race-programs

test-races: build-races
	@TSAN_OPTIONS="$(RACE_OPTIONS)" $(MAKE) $(RACE_BUILD) race-runs

race-programs: $(RACE_TESTS) $(BUILD)/amxgemmd
race-runs:
	$(call run_each,$(RACE_TESTS))

$(BUILD)/tests/builds/digest: $(BUILD)/obj/tests/builds/digest.o \
		$(ENGINE_OBJECTS) $(PROTO_OBJECTS) $(BUILD)/obj/helpers.a
	$(call link,-lcmocka $(DAEMON_LIBRARIES))

$(BUILD)/digest.txt: $(BUILD)/tests/builds/digest $(EMULATOR)
	@$(EMULATED) $< >$@

test-builds:
	@.ci/packages install build test
	@$(MAKE) $(PARALLEL) $(BUILD)/digest.txt
	@$(MAKE) $(PARALLEL) BUILD=$(BUILD)/O0 CFLAGS=-O0 $(BUILD)/O0/digest.txt
	@$(MAKE) $(PARALLEL) BUILD=$(BUILD)/lto CFLAGS="-O3 -flto=auto" $(BUILD)/lto/digest.txt
	diff $(BUILD)/digest.txt $(BUILD)/O0/digest.txt
	diff $(BUILD)/digest.txt $(BUILD)/lto/digest.txt

DEBIAN13_ROOT ?= $(BUILD)/debian13
test-debian13:
	@.ci/packages install debian13
	@tests/debian13.sh $(DEBIAN13_ROOT) make test BUILD=/var/tmp/build WERROR=1

include tests/fuzz/fuzz.mk
include tests/python/python.mk
include tests/checkpoints/checkpoints.mk
