# `make release`, on x86-64 Debian, fills target/dist with a static binary, a Debian package and a wheel
# for each processor, and their checksums. PROFILE=dev tries it without the time that optimizing takes.

.PHONY: release release-files

RELEASE_DIR = $(TARGET_DIR)/dist
RELEASE_TOOLS = $(TARGET_DIR)/maturin

release:
	@[ "$(PROCESSOR)" = x86_64 ] || { echo 'error: a release is built on x86-64' >&2; exit 1; }
	scripts/install-arm64-tools
	python3 -m venv "$(RELEASE_TOOLS)"
	"$(RELEASE_TOOLS)/bin/pip" install --quiet --disable-pip-version-check wheel $$(grep -o 'maturin>[^"]*' pyproject.toml)
	rm -rf "$(RELEASE_DIR)"
	$(MAKE) release-files
	$(MAKE) release-files TRIPLE=aarch64-unknown-linux-gnu
	cd "$(RELEASE_DIR)" && sha256sum ancho* | tee SHA256SUMS

release-files: deb
	LC_ALL=C readelf --file-header "$(TARGET_DIR)/deb/usr/bin/ancho" | grep -q 'Type: *DYN'
	! LC_ALL=C readelf --program-headers "$(TARGET_DIR)/deb/usr/bin/ancho" | grep INTERP
	install -D "$(TARGET_DIR)/deb/usr/bin/ancho" "$(RELEASE_DIR)/ancho-$(LIBRARY_VERSION)-$(PROCESSOR)-linux"
	mv "$(TARGET_DIR)/ancho_$(LIBRARY_VERSION)_$(DEB_ARCHITECTURE).deb" "$(RELEASE_DIR)"
	PATH="$(abspath $(RELEASE_TOOLS))/bin:$$PATH" scripts/make-wheel "$(TARGET_DIR)/deb/usr/bin" "$(RELEASE_DIR)" $(PROCESSOR)
