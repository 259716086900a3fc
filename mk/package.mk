# What is installed beside the binary, the Debian package, and the files that ancho generates.

.PHONY: generate deb check-install

PACKAGE_ROOT = $(DESTDIR)$(PREFIX)
# It writes the manual pages, so it is this machine's. A cross-build needs a native one before it.
PACKAGE_BINARY = $(TARGET_DIR)/$(PROFILE_DIR)/ancho
DEB_ARCHITECTURE = $(subst x86_64,amd64,$(subst aarch64,arm64,$(PROCESSOR)))
PACKAGE_BASH = $(PACKAGE_ROOT)/share/bash-completion/completions/ancho
PACKAGE_FISH = $(PACKAGE_ROOT)/share/fish/vendor_completions.d/ancho.fish
# Debian's zsh looks in another folder for what packages install.
PACKAGE_ZSH = $(PACKAGE_ROOT)/share/zsh/$(if $(filter /usr,$(PREFIX)),vendor-completions,site-functions)/_ancho
PACKAGE_MADE = $(TARGET_DIR)/share

install:: build
	rm -rf "$(PACKAGE_MADE)"
	$(PACKAGE_BINARY) generate man "$(PACKAGE_MADE)"
	set -e; for shell in bash fish zsh; do $(PACKAGE_BINARY) generate completions $$shell >"$(PACKAGE_MADE)/$$shell"; done
	install -Dm644 -t "$(PACKAGE_ROOT)/share/man/man1" "$(PACKAGE_MADE)"/*.1
	install -Dm644 "$(PACKAGE_MADE)/bash" "$(PACKAGE_BASH)"
	install -Dm644 "$(PACKAGE_MADE)/fish" "$(PACKAGE_FISH)"
	install -Dm644 "$(PACKAGE_MADE)/zsh" "$(PACKAGE_ZSH)"
	install -Dm644 -t "$(PACKAGE_ROOT)/share/ancho/profiles" profiles/*.toml
	install -Dm644 -t "$(PACKAGE_ROOT)/share/ancho" docs/policy.schema.json
	install -Dm644 -t "$(PACKAGE_ROOT)/share/doc/ancho" docs/*.md LICENSE-*
	rm -rf "$(PACKAGE_MADE)"

uninstall::
	rm -f "$(PACKAGE_ROOT)/share/man/man1/ancho.1" "$(PACKAGE_ROOT)"/share/man/man1/ancho-*.1
	rm -f "$(PACKAGE_BASH)" "$(PACKAGE_FISH)" "$(PACKAGE_ZSH)" "$(PACKAGE_ROOT)/share/ancho/policy.schema.json"
	for file in profiles/*.toml; do rm -f "$(PACKAGE_ROOT)/share/ancho/$$file"; done
	for file in docs/*.md LICENSE-*; do rm -f "$(PACKAGE_ROOT)/share/doc/ancho/$${file##*/}"; done
	for folder in ancho/profiles ancho doc/ancho; do \
		[ ! -d "$(PACKAGE_ROOT)/share/$$folder" ] || rmdir --ignore-fail-on-non-empty "$(PACKAGE_ROOT)/share/$$folder"; \
	done

# Run this after changing a flag or a key.
generate:
	$(CARGO) build -p ancho
	$(TARGET_DIR)/debug/ancho generate reference >docs/command-line.md
	$(TARGET_DIR)/debug/ancho generate schema >docs/policy.schema.json

deb:
	rm -rf "$(TARGET_DIR)/deb"
	$(MAKE) install PREFIX=/usr DESTDIR="$(abspath $(TARGET_DIR))/deb"
	scripts/make-deb "$(TARGET_DIR)/deb" "$(TARGET_DIR)" $(DEB_ARCHITECTURE) $(PACKAGE_BINARY)

# Too slow for CI: it takes several release builds.
check-install:
	scripts/check-install
