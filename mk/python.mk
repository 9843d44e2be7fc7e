.PHONY: wheel test-python

# Any Python with pip will do. pip fetches hatchling, unless that is installed.
PYTHON ?= $(or $(wildcard $(TORCH)/bin/python),python3)
WHEEL_DIR ?= dist
wheel:
	$(PYTHON) -m pip wheel --no-deps --wheel-dir $(WHEEL_DIR) $$($(PYTHON) -c 'import hatchling' 2>/dev/null && echo --no-build-isolation) .

# Each environment runs the tests that need its framework.
test-python: export WAYPOST_BIN := $(abspath $(BIN))
test-python: export WAYPOST_TORCH := $(TORCH)/bin/python
test-python: build
	$(TORCH)/bin/python -m pytest python/tests --ignore python/tests/test_jax.py
	$(JAX)/bin/python -m pytest python/tests/test_jax.py
