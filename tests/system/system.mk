# make test-system    installs the package under a real systemd, in an emulated machine with two NUMA
#                     nodes; needs root, and is not part of .ci/run
#   SYSTEM_CACHE=dir  where the Debian root is kept between runs, beside the last run's console log
#   ONLY=word         just the tests whose names have it

SYSTEM_CACHE ?= $(BUILD)/system
GUEST_PROGRAMS := $(addprefix $(BUILD)/tests/system/,client probe)

# Linked against the shared library, which they must find in the guest where the package put it.
$(GUEST_PROGRAMS): $(BUILD)/%: $(BUILD)/obj/%.o $(BUILD)/libamxgemm.so
	$(call link,-L$(BUILD) -lamxgemm)

.PHONY: test-system
test-system:
	@.ci/packages install build test deb test-system
	@$(MAKE) deb
	@$(MAKE) $(GUEST_PROGRAMS)
	lintian --fail-on error,warning --tag-display-limit 0 $(DEB)
	@tests/system/image.sh $(SYSTEM_CACHE) $(DEB) $(GUEST_PROGRAMS)
	@AMXGEMM_SYSTEM=$(abspath $(SYSTEM_CACHE)) /usr/bin/python3 -B -m pytest -v --durations=10 \
		-p no:cacheprovider -k "$(ONLY)" tests/system
