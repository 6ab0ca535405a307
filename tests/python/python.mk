# make test-python   tests/python: the Python package, with NumPy alone
# make test-torch    tests/python/pytorch: amxgemm.torch, in a virtual environment
#   PYTHON=path      the interpreter to make that from. If it has torch already, such as a CPU build,
#                    that is used; otherwise pip installs torch, with gigabytes of GPU libraries.
# make wheel         the package, in $(BUILD)/wheel

PYTHON ?= python3
PACKAGE_SOURCES := Makefile $(wildcard client/python/*.* client/python/amxgemm/*.py \
	client/python/amxgemm/torch/*.py include/*) $(shell find client/lib proto -type f)
PACKAGE := $(BUILD)/python/amxgemm/__init__.py
TORCH_VENV := $(BUILD)/torch-venv
TORCH_READY := $(TORCH_VENV)/ready
# Both interpreters import the package from its unpacked wheel, and tests/ctl's daemon.
WITH_PACKAGE := PYTHONPATH=$(abspath $(BUILD)/python):$(abspath tests/ctl) PYTHONDONTWRITEBYTECODE=1
PYTEST := -m pytest -q -p no:cacheprovider

# setuptools builds beside the sources, and would put files that have since gone in the wheel.
$(PACKAGE): $(PACKAGE_SOURCES)
	@.ci/packages install build python
	@echo "PIP  $(BUILD)/wheel"
	@rm -rf $(BUILD)/wheel $(BUILD)/python client/python/build
	@/usr/bin/python3 -m pip wheel --quiet --no-build-isolation --no-deps --no-index \
		--wheel-dir $(BUILD)/wheel client/python
	@rm -rf client/python/build client/python/*.egg-info
	@/usr/bin/python3 -m zipfile --extract $(BUILD)/wheel/*.whl $(BUILD)/python

$(TORCH_READY): tests/python/pytorch/requirements.txt
	@.ci/packages install python
	$(PYTHON) -m venv --system-site-packages $(TORCH_VENV)
	$(TORCH_VENV)/bin/pip install --quiet --requirement $<
	@touch $@

.PHONY: wheel python-programs test-python test-torch
wheel: $(PACKAGE)

python-programs: $(PACKAGE)
	@$(MAKE) $(PARALLEL) all

test-python: python-programs
	@.ci/packages install test
	@$(WITH_PACKAGE) /usr/bin/python3 $(PYTEST) tests/python --ignore tests/python/pytorch

test-torch: python-programs $(TORCH_READY)
	$(call mypy,$(TORCH_VENV))
	@$(WITH_PACKAGE) $(TORCH_VENV)/bin/python $(PYTEST) tests/python/pytorch
