# make test-python   tests/python: the Python package, with NumPy alone
#   TEST_PYTHON=path the interpreter that builds and tests it, in place of Debian's. It needs numpy,
#                    pytest, gunicorn, pip, setuptools and wheel.
# make test-torch    tests/python/pytorch: amxgemm.torch, in a virtual environment
#   PYTHON=path      the interpreter to make that from. If it has torch already, such as a CPU build,
#                    that is used; otherwise pip installs torch, with gigabytes of GPU libraries.
# make test-torch-quick  those that need neither transformers nor a model, on conda-forge's CPU build
#                    of torch. It needs micromamba.
# make wheel         the package's source distribution and wheel, in $(BUILD)/wheel

PYTHON ?= python3
TEST_PYTHON ?= /usr/bin/python3
PACKAGE_SOURCES := Makefile $(wildcard client/python/*.* client/python/amxgemm/*.py \
	client/python/amxgemm/*/*.py include/*) $(shell find client/lib proto -type f)
PACKAGE := $(BUILD)/python/amxgemm/__init__.py
TORCH_VENV := $(BUILD)/torch-venv
TORCH_READY := $(TORCH_VENV)/ready
SMALL_TORCH := $(abspath $(BUILD))/small-torch
QUICK_TORCH_TESTS := $(patsubst %,tests/python/pytorch/test_%.py,submissions tensors weight workers)
# The interpreters import the package from its unpacked wheel, and tests/ctl's daemon.
WITH_PACKAGE := PYTHONPATH=$(abspath $(BUILD)/python):$(abspath tests/ctl) PYTHONDONTWRITEBYTECODE=1
PYTEST := -m pytest -q -p no:cacheprovider

# pip builds the wheel from the source distribution alone, in a folder of its own.
$(PACKAGE): $(PACKAGE_SOURCES)
	@.ci/packages install build python
	@echo "PIP  $(BUILD)/wheel"
	@rm -rf $(BUILD)/wheel $(BUILD)/python client/python/*.egg-info
	@cd client/python && $(TEST_PYTHON) -c \
		'from setuptools import build_meta as b; b.build_sdist("$(abspath $(BUILD))/wheel")' >/dev/null
	@rm -rf client/python/*.egg-info
	@$(TEST_PYTHON) -m pip wheel --quiet --no-build-isolation --no-deps --no-index --no-cache-dir \
		--wheel-dir $(BUILD)/wheel $(BUILD)/wheel/*.tar.gz
	@$(TEST_PYTHON) -m zipfile --extract $(BUILD)/wheel/*.whl $(BUILD)/python

$(TORCH_READY): tests/python/pytorch/requirements.txt
	@.ci/packages install python
	$(PYTHON) -m venv --system-site-packages $(TORCH_VENV)
	$(TORCH_VENV)/bin/pip install --quiet --requirement $<
	@touch $@

$(SMALL_TORCH)/ready: tests/python/pytorch/packages.txt
	@command -v micromamba >/dev/null || { echo "make test-torch-quick needs micromamba" >&2; exit 1; }
	@rm -rf $(SMALL_TORCH)
	micromamba create --quiet --yes --no-pyc --prefix $(SMALL_TORCH) \
		--override-channels --channel conda-forge --file $<
	@touch $@

.PHONY: wheel small-torch python-programs test-python test-torch test-torch-quick
wheel: $(PACKAGE)
small-torch: $(SMALL_TORCH)/ready

python-programs: $(PACKAGE)
	@$(MAKE) $(PARALLEL) all

test-python: python-programs
	@.ci/packages install test
	@$(WITH_PACKAGE) $(TEST_PYTHON) $(PYTEST) tests/python --ignore tests/python/pytorch

test-torch: python-programs $(TORCH_READY)
	@$(MAKE) examples
	$(call mypy,$(TORCH_VENV))
	@$(WITH_PACKAGE) $(TORCH_VENV)/bin/python $(PYTEST) tests/python/pytorch

test-torch-quick: python-programs small-torch
	@$(WITH_PACKAGE) $(SMALL_TORCH)/bin/python $(PYTEST) $(QUICK_TORCH_TESTS)
