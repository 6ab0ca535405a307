# make lint      checks the formatting and runs the linters, on the tests too
# make format    rewrites the formatting
#
# Each check leaves a stamp in $(BUILD), and runs again only when something that it read has changed.

LINTED := bench client daemon include proto tests
SOURCES := $(shell find $(LINTED) -name '*.[ch]' -o -name '*.cpp')
PYTHON_SOURCES := $(shell find $(LINTED) -name '*.py' -not -path 'client/python/build/*')
# Debian has no ggml, whose headers two peers need.
TIDIED := $(patsubst %,$(BUILD)/tidy/%.ok,$(filter-out bench/peers/ggml%, \
	$(filter %.c %.cpp,$(SOURCES))))
QUICK_LINTS := $(patsubst %,$(BUILD)/lint/%.ok,format ruff mypy header layers)
RUFF := $(BUILD)/venv/bin/ruff
stamp = @mkdir -p $(@D) && touch $@

# $(call mypy,venv) checks the Python package, against the libraries in that environment.
mypy = $1/bin/python -m mypy --config-file client/python/pyproject.toml \
	--cache-dir $1/mypy-cache client/python/amxgemm

$(RUFF): .ci/lint.mk
	@/usr/bin/python3 -m venv $(BUILD)/venv
	@$(BUILD)/venv/bin/pip install --quiet ruff==0.17.8 mypy==2.5.0 numpy==2.4.6
	@touch $@

# clang-tidy writes no dependency file, so the compiler lists the headers.
TIDY_FLAGS = $(if $(filter %.c,$<),$(C_DIALECT),$(CXX_DIALECT)) $(INCLUDES) $(call isa_flags,$<)
$(BUILD)/tidy/%.ok: % .clang-tidy .ci/lint.mk Makefile
	@echo "TIDY $<"
	@mkdir -p $(@D) && $(CC) $(TIDY_FLAGS) -MM -MP -MT $@ -MF $(@:.ok=.d) $<
	@clang-tidy --quiet $< -- $(TIDY_FLAGS) $(WARNINGS) -fno-caret-diagnostics
	@touch $@
-include $(wildcard $(TIDIED:.ok=.d))

$(BUILD)/lint/format.ok: $(SOURCES) .clang-format
	@clang-format --dry-run --Werror $(if $(filter .clang-format,$?),$(SOURCES),$?)
	$(stamp)

$(BUILD)/lint/ruff.ok: $(PYTHON_SOURCES) .ruff.toml $(RUFF)
	$(RUFF) check
	$(RUFF) format --check
	$(stamp)

$(BUILD)/lint/mypy.ok: $(filter client/python/%,$(PYTHON_SOURCES)) client/python/pyproject.toml $(RUFF)
	$(call mypy,$(BUILD)/venv)
	$(stamp)

# The public header must also suit users' compilers, at their strictest.
$(BUILD)/lint/header.ok: include/amxgemm.h .ci/lint.mk
	$(CC) -std=c11 -Wall -Wextra -Wpedantic -Werror -fsyntax-only -x c $<
	$(CXX) -std=c++11 -Wall -Wextra -Wpedantic -Werror -fsyntax-only -x c++ $<
	$(stamp)

# tsort names any files of the library that call one another in a cycle.
$(BUILD)/lint/layers.ok: $(LIBRARY_OBJECTS)
	@nm -A -g $^ | awk '{ sub(/:.*/, "", $$1) } $$2 == "U" { needs[$$1, $$3] } $$2 != "U" { home[$$3] = $$1 } \
		END { for (n in needs) { split(n, p, SUBSEP); if (p[2] in home) print p[1], home[p[2]] } }' | \
		tsort >/dev/null
	$(stamp)

.PHONY: lint lint-all format
lint:
	@.ci/packages install build test lint
	@$(MAKE) $(PARALLEL) --keep-going lint-all

lint-all: $(QUICK_LINTS) $(TIDIED)

format: $(RUFF)
	@clang-format -i $(SOURCES)
	@$(RUFF) format
