# The leak tests of the Python package at full size: 10,000 commands in one sandbox, 100 sandboxes at
# once, and 10 GB of output.
.PHONY: soak-python
soak: soak-python

soak-python:
	$(CARGO) build --locked -p ancho
	scripts/python-tools
	ANCHO_TEST_SOAK=1 scripts/pytest -qs python/tests/test_life.py
