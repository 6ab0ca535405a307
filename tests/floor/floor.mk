# make test-floor    builds with the oldest compiler, glibc and libraries that we support, and runs
#                    some tests and the Python package's on them. It needs micromamba, which fetches
#                    tests/floor/packages.txt from conda-forge.
#   FLOOR_TESTS=...  other tests to run, such as service/products/test_products

FLOOR := $(abspath $(BUILD))/floor
FLOOR_PREFIX := $(FLOOR)/prefix
FLOOR_TOOL := $(FLOOR_PREFIX)/bin/x86_64-conda-linux-gnu-
FLOOR_GLIBC := $(FLOOR_PREFIX)/x86_64-conda-linux-gnu/sysroot/lib64
FLOOR_LOADER := $(FLOOR_GLIBC)/ld-linux-x86-64.so.2
FLOOR_PYTHON := $(FLOOR_PREFIX)/bin/python-on-floor
FLOOR_TESTS ?= unit/test_pool service/operation/test_socket service/library/test_tickets \
	service/models/test_models
# The slowest of the Python package's tests, which no version bears on.
FLOOR_PYTEST := -k 'not test_dropped_tickets_do_not_fill_the_queue'

# Without its own loader and path, a program would run on this machine's glibc.
FLOOR_BUILD := BUILD=$(FLOOR) DEPS=$(FLOOR_PREFIX) CC=$(FLOOR_TOOL)gcc CXX=$(FLOOR_TOOL)g++ \
	CFLAGS=-O1 CXXFLAGS=-O1 C_INCLUDE_PATH=$(FLOOR_PREFIX)/include TEST_PYTHON=$(FLOOR_PYTHON) \
	LDFLAGS="-Wl,--dynamic-linker=$(FLOOR_LOADER),--disable-new-dtags,-rpath,$(FLOOR_GLIBC)"

# conda-forge has no headers for libsystemd, and only a later cmocka. Those are this machine's.
$(FLOOR_PYTHON): tests/floor/packages.txt
	@command -v micromamba >/dev/null || { echo "make test-floor needs micromamba" >&2; exit 1; }
	@rm -rf $(FLOOR)
	CONDA_OVERRIDE_GLIBC=2.28 micromamba create --quiet --yes --no-pyc --prefix $(FLOOR_PREFIX) \
		--override-channels --channel conda-forge --file $<
	@ln -s /usr/include/systemd /usr/include/cmocka.h $(FLOOR_PREFIX)/include
	@ln -s $(realpath $(shell $(CC) -print-file-name=libcmocka.so)) $(FLOOR_PREFIX)/lib/libcmocka.so.0
	@cd $(FLOOR_PREFIX)/lib && ln -s libcmocka.so.0 libcmocka.so && ln -s libsystemd.so.0 libsystemd.so
	@printf '#!/bin/sh\nexec %s --library-path %s %s "$$@"\n' \
		$(FLOOR_LOADER) $(FLOOR_GLIBC) $(FLOOR_PREFIX)/bin/python3 >$@
	@chmod +x $@

.PHONY: build-floor test-floor floor-programs floor-runs
build-floor:
	@.ci/packages install build test
	@$(MAKE) $(FLOOR_PYTHON)
	@$(MAKE) $(PARALLEL) $(FLOOR_BUILD) floor-programs

test-floor: build-floor
	@PYTEST_ADDOPTS="$(FLOOR_PYTEST)" $(MAKE) $(FLOOR_BUILD) floor-runs test-python

floor-programs: all $(WORKER) wheel $(FLOOR_TESTS:%=$(BUILD)/tests/%) $(SERVICE_NEEDS)
floor-runs:
	@PYTHONPATH=tests/ctl $(TEST_PYTHON) -B $(PYTEST) tests/floor
	$(call run_each,$(FLOOR_TESTS:%=$(BUILD)/tests/%))
