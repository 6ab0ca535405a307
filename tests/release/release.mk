# make test-release    programs built against the last release still run: linked statically, with
#                      today's daemon, and linked dynamically, with today's library too
#
# The release comes from git's history, so a shallow clone needs `git fetch --unshallow` first.

LAST_RELEASE := 141723d
RELEASE := $(abspath $(BUILD))/release/$(LAST_RELEASE)

# By its own Makefile, and with none of this run's variables.
$(RELEASE)/ready:
	@echo "MAKE $(@D)"
	@rm -rf $(@D) && mkdir -p $(@D)
	@git archive --output=$(@D).tar $(LAST_RELEASE) && tar -xf $(@D).tar -C $(@D)
	@env -i PATH="$$PATH" make -C $(@D) CFLAGS=-O1 build/libamxgemm.a build/libamxgemm.so >/dev/null
	@touch $@

.PHONY: test-release release-run
test-release:
	@.ci/packages install build test
	@$(MAKE) $(PARALLEL) release-run

release-run: all $(RELEASE)/ready
	@AMXGEMM_RELEASE=$(RELEASE) PYTHONPATH=tests/ctl /usr/bin/python3 -B $(PYTEST) tests/release
