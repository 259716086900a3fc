# `make compat` runs the tests of real programs that are too slow or too large for CI, with the rest
# of their suite. `make compat ONLY=chromium` runs those whose names contain that.
COMPAT_PACKAGES = bind9 bind9-dnsutils chromium cups-client cups-daemon emacs-nox ghostscript \
	libreoffice-writer openssh-client openssh-server x11-apps xvfb

.PHONY: compat
compat:
	scripts/install-packages $(COMPAT_PACKAGES)
	ANCHO_TEST_COMPAT=1 scripts/test --test examples $(ONLY)
	ANCHO_TEST_COMPAT=1 scripts/test --test capi $(or $(ONLY),openssh)
