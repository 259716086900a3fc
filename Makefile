# make install PREFIX=DIR builds and installs everything, tuned. The parts are in mk/.

PREFIX ?= /usr/local
CARGO ?= cargo
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)

.PHONY: build install uninstall test

# Linked statically and position-independent: loading the C library would add a fifth to a short run.
build:
	$(CARGO) rustc --locked --release -p ancho --bin ancho -- -C target-feature=+crt-static

install:: build
	install -Dm755 $(TARGET_DIR)/release/ancho "$(DESTDIR)$(PREFIX)/bin/ancho"

uninstall::
	rm -f "$(DESTDIR)$(PREFIX)/bin/ancho"

test:
	scripts/test

include $(wildcard mk/*.mk)
