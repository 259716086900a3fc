# `make bench` measures everything in about seven minutes, and writes docs/performance.md.
# `make bench ONLY='start build'` measures those tables, and writes target/bench/performance.md.
# sandlock gets a column if its command is in PATH, and in Python's table if python3 can import it.
.PHONY: bench
bench: build target/bench/sources
	scripts/install-packages bubblewrap git ripgrep
	$(CARGO) run --quiet --locked --package ancho-bench -- $(ONLY)

target/bench/sources:
	rm -rf $@.partial
	mkdir -p $@.partial
	cd $@.partial && "$(CURDIR)/scripts/fetch-source" bzip2 lua5.4
	mv $@.partial $@
