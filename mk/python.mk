.PHONY: wheel test-python

wheel:
	$(TORCH)/bin/python -m hatchling build --target wheel --directory dist

# Each environment runs the tests that need its framework.
test-python: export WAYPOST_BIN := $(abspath $(BIN))
test-python: export WAYPOST_TORCH := $(TORCH)/bin/python
test-python: build
	$(TORCH)/bin/python -m pytest python/tests --ignore python/tests/test_jax.py
	$(JAX)/bin/python -m pytest python/tests/test_jax.py
