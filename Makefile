# make install PREFIX=DIR builds and installs everything, tuned. The parts are in mk/.

PREFIX ?= /usr/local
CARGO ?= cargo
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)

# Cargo's profile, and to cross-build, its target. Only aarch64-unknown-linux-gnu has been tried.
PROFILE = release
TRIPLE =
PROCESSOR = $(if $(TRIPLE),$(firstword $(subst -, ,$(TRIPLE))),$(shell uname -m))
TOOL_PREFIX = $(if $(TRIPLE),$(PROCESSOR)-linux-gnu-)
BUILD_FLAGS = --locked --profile $(PROFILE) $(if $(TRIPLE),--target $(TRIPLE))
PROFILE_DIR = $(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
TRIPLE_DIR = $(TARGET_DIR)$(if $(TRIPLE),/$(TRIPLE))
BUILD_DIR = $(TRIPLE_DIR)/$(PROFILE_DIR)
STATIC = -C target-feature=+crt-static $(if $(filter aarch64,$(PROCESSOR)),-C "linker=$(CURDIR)/scripts/link-static-pie")
ifdef TRIPLE
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER ?= aarch64-linux-gnu-gcc
endif

.PHONY: build install uninstall test

# Linked statically and position-independent: loading the C library would add a fifth to a short run.
build:
	$(CARGO) rustc $(BUILD_FLAGS) -p ancho --bin ancho -- $(STATIC)

install:: build
	install -Dm755 $(BUILD_DIR)/ancho "$(DESTDIR)$(PREFIX)/bin/ancho"

uninstall::
	rm -f "$(DESTDIR)$(PREFIX)/bin/ancho"

test:
	scripts/test

include $(wildcard mk/*.mk)
