# `make compat` runs the tests of real programs that are too slow or too large for CI, with the rest
# of their suite. `make compat ONLY=chromium` runs those whose names contain that.
COMPAT_PACKAGES = bind9 bind9-dnsutils chromium cups-client cups-daemon emacs-nox ghostscript \
	gdb libreoffice-writer maven openssh-client openssh-server postgresql ruby ruby-bundler x11-apps xvfb
# For what comes from npm, PyPI and Maven. Remove it to test their latest versions.
COMPAT_TOOLS = /var/tmp/ancho-test-$(shell id -u)/tools

.PHONY: compat
compat:
	scripts/install-packages $(COMPAT_PACKAGES)
	scripts/install-compat-tools $(COMPAT_TOOLS)
	ANCHO_TEST_COMPAT=1 ANCHO_TEST_TOOLS=$(COMPAT_TOOLS) scripts/test --test examples $(ONLY)
	ANCHO_TEST_COMPAT=1 scripts/test --test review $(or $(ONLY),-- programs:: 300_000)
	ANCHO_TEST_COMPAT=1 scripts/test --test capi $(or $(ONLY),openssh)
