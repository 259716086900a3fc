# `make bench` measures everything in about nine minutes, and writes docs/performance.md.
# `make bench ONLY='start build'` measures the workloads whose names start so, and writes nothing.
.PHONY: bench
bench: build
	scripts/install-packages bubblewrap git
	$(CARGO) run --quiet --locked --package ancho-bench -- $(ONLY)
