# `make bench` measures everything and writes docs/performance.md.
# `make bench ONLY='start build'` measures the workloads whose names start so, and writes nothing.
.PHONY: bench
bench: build
	scripts/install-packages apache2-bin apache2-utils ocaml-nox bubblewrap busybox vorbis-tools
	cargo run --quiet --locked --package ancho-bench -- $(ONLY)
