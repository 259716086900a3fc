# The C library: libancho with its headers, link names, pkg-config file and manual pages.

.PHONY: library library-workloads install-library uninstall-library

# Where libancho_capi.so and .a are. Whoever sets it has built them.
LIBRARY_BUILD ?= $(BUILD_DIR)
LIBRARY_VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
LIBRARY_HEADERS := $(wildcard include/*.h include/*/*.h)
LIBRARY_PAGES := $(wildcard crates/ancho-capi/man/*.[37])
# What configure scripts and FreeBSD's makefiles ask for.
LIBRARY_NAMES := caprights capsicum casper cap_dns cap_net cap_pwd cap_grp cap_syslog cap_fileargs
# Functions of the C library that this one replaces. A program may define its own with such a name.
LIBRARY_REPLACED := strerror strerror_r __xpg_strerror_r dup2 fstat fstat64 getlogin getlogin_r __getlogin_r_chk
LIBRARY_ROOT = $(DESTDIR)$(PREFIX)
# The loader does not search other prefixes.
LIBRARY_RPATH = $(if $(filter /usr,$(PREFIX)),,-Wl,-rpath,$${libdir})
# Prints the names that the page $$page documents.
LIBRARY_TOPICS = sed -n '/^\.SH NAME/,/\\-/{/^\./d;s/ *\\-.*//;s/,/ /g;p;}' "$$page"

library:
	$(CARGO) build $(BUILD_FLAGS) -p ancho-capi

bench: library-workloads

library-workloads: library
	$(CARGO) build --locked --release -p ancho-cap --example round_trips

install:: library
	$(MAKE) install-library

uninstall:: uninstall-library

install-library:
	install -Dm755 "$(LIBRARY_BUILD)/libancho_capi.so" "$(LIBRARY_ROOT)/lib/libancho.so.0"
	install -Dm644 "$(LIBRARY_BUILD)/libancho_capi.a" "$(LIBRARY_ROOT)/lib/libancho.a"
	$(TOOL_PREFIX)objcopy $(addprefix --weaken-symbol=,$(LIBRARY_REPLACED)) "$(LIBRARY_ROOT)/lib/libancho.a"
	set -e; cd "$(LIBRARY_ROOT)/lib"; ln -sf libancho.so.0 libancho.so; \
	for name in $(LIBRARY_NAMES); do ln -sf libancho.so.0 lib$$name.so; ln -sf libancho.a lib$$name.a; done
	set -e; for header in $(LIBRARY_HEADERS); do install -Dm644 $$header "$(LIBRARY_ROOT)/$$header"; done
	printf '%s\n' 'prefix=$(PREFIX)' 'libdir=$${prefix}/lib' 'includedir=$${prefix}/include' '' \
		'Name: ancho' 'Description: Capsicum for Linux' 'Version: $(LIBRARY_VERSION)' \
		'Cflags: -I$${includedir}' 'Libs: -L$${libdir} $(LIBRARY_RPATH) -lancho' \
		'Libs.private: -lpthread -ldl -lm' | install -Dm644 /dev/stdin "$(LIBRARY_ROOT)/lib/pkgconfig/ancho.pc"
	set -e; for page in $(LIBRARY_PAGES); do \
		file=$${page##*/}; section=$${page##*.}; folder="$(LIBRARY_ROOT)/share/man/man$$section"; \
		install -Dm644 $$page "$$folder/$$file"; \
		for topic in $$($(LIBRARY_TOPICS)); do \
			[ $$topic.$$section = $$file ] || ln -sf $$file "$$folder/$$topic.$$section"; \
		done; \
	done

uninstall-library:
	for name in ancho $(LIBRARY_NAMES); do rm -f "$(LIBRARY_ROOT)/lib/lib$$name.so" "$(LIBRARY_ROOT)/lib/lib$$name.a"; done
	rm -f "$(LIBRARY_ROOT)/lib/libancho.so.0" "$(LIBRARY_ROOT)/lib/pkgconfig/ancho.pc"
	for header in $(LIBRARY_HEADERS); do rm -f "$(LIBRARY_ROOT)/$$header"; done
	for page in $(LIBRARY_PAGES); do \
		section=$${page##*.}; folder="$(LIBRARY_ROOT)/share/man/man$$section"; rm -f "$$folder/$${page##*/}"; \
		for topic in $$($(LIBRARY_TOPICS)); do rm -f "$$folder/$$topic.$$section"; done; \
	done
