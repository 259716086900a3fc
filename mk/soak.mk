# The promise's tests with the agent making every call, 500 seeds of random changes under review,
# and every race at its full 100,000 rounds. The longest part is last: the trust tests, with 10,000
# runs in a row under each engine, a signal at every system call of start-up, and fifty times as
# many random calls.
SOAK_RUNS ?= 10000

.PHONY: soak
soak:
	ANCHO_TEST_NO_FAST_PATH=1 $(CARGO) test --locked -p ancho --test run --test trust --test explain
	ANCHO_TEST_SEEDS=500 $(CARGO) test --locked -p ancho --test review property::
	ANCHO_TEST_SOAK=$(SOAK_RUNS) $(CARGO) test --locked -p ancho --test run --test network --test rules --test script -- races:: a_second_thread
	ANCHO_TEST_SOAK=$(SOAK_RUNS) $(CARGO) test --locked -p ancho --test trust
