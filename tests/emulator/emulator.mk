# make test-emulator   tests/emulator: the tile emulator against plain C, Intel's rules and oneDNN
#
# $(EMULATOR) is the library, which emulator.h describes, and `$(EMULATED) program` runs on it.

EMULATOR := $(abspath $(BUILD))/tests/emulator/libtiles.so
EMULATED = LD_PRELOAD=$(EMULATOR) ASAN_OPTIONS=verify_asan_link_order=0:$$ASAN_OPTIONS
EMULATOR_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/emulator/test_*.c))

EMULATOR_RIG := $(BUILD)/obj/tests/emulator/rig.o
EMULATOR_OBJECTS := $(filter-out $(BUILD)/obj/tests/emulator/test_% $(EMULATOR_RIG), \
	$(call objects_in,tests/emulator))

# Fast and uninstrumented, however the program that it is loaded into was built.
$(EMULATOR) $(EMULATOR_OBJECTS): override SANITIZERS :=
$(EMULATOR) $(EMULATOR_OBJECTS): override CFLAGS := -O2 -g -fvisibility=hidden

# Bound at load time, so that the dynamic linker does not run inside a signal handler, and started
# before all other libraries, because oneDNN 2 reads CPUID as it is loaded.
EMULATOR_FLAGS := -shared -Wl,-z,now -Wl,-z,initfirst
$(EMULATOR): $(EMULATOR_OBJECTS)
	$(call link,$(EMULATOR_FLAGS))

$(EMULATOR_TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(EMULATOR_RIG) $(call objects_in,tests/support)
	$(call link,-lcmocka -lm $(if $(filter %onednn,$@),-ldnnl))
$(BUILD)/tests/emulator/test_instructions: $(BUILD)/obj/tests/emulator/multiply_avx2.o

.PHONY: emulator test-emulator
emulator: $(EMULATOR)

test-emulator: $(EMULATOR) $(EMULATOR_TESTS)
	@failed=; for program in $(EMULATOR_TESTS); do \
		$(EMULATED) $$program || failed="$$failed $$program"; done; \
		[ -z "$$failed" ] || { echo "FAILED:$$failed"; exit 1; }
