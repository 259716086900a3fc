# ancho-gzip, from examples/gzip.

.PHONY: gzip

# Linked as ancho is, and for the same reason: it starts once more for each file.
gzip:
	$(CARGO) rustc $(BUILD_FLAGS) -p ancho-gzip --bin ancho-gzip -- -C target-feature=+crt-static -C relocation-model=static

install:: gzip
	install -Dm755 $(BUILD_DIR)/ancho-gzip "$(DESTDIR)$(PREFIX)/bin/ancho-gzip"
	install -Dm644 -t "$(DESTDIR)$(PREFIX)/share/man/man1" examples/gzip/ancho-gzip.1

uninstall::
	rm -f "$(DESTDIR)$(PREFIX)/bin/ancho-gzip" "$(DESTDIR)$(PREFIX)/share/man/man1/ancho-gzip.1"
