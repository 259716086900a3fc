# Rules: the process that plug-ins run in, their header, and the examples.
RULE_EXAMPLES := $(patsubst examples/%.c,$(TRIPLE_DIR)/%.so,$(wildcard examples/rules/*.c))
RULES_DIR = $(DESTDIR)$(PREFIX)/share/ancho/rules

.PHONY: rule-host rule-examples
build: rule-host

# Linked dynamically, or it could load nothing.
rule-host:
	$(CARGO) build $(BUILD_FLAGS) -p ancho --bin ancho-rule-host

rule-examples: $(RULE_EXAMPLES)

$(TRIPLE_DIR)/rules/%.so: examples/rules/%.c include/ancho/rule.h
	mkdir -p $(@D)
	$(if $(TRIPLE),$(TOOL_PREFIX)gcc,$(CC)) $(CFLAGS) -O2 -Wall -Wextra -shared -fPIC -Iinclude -o $@ $<

install:: rule-host rule-examples
	install -Dm755 $(BUILD_DIR)/ancho-rule-host "$(DESTDIR)$(PREFIX)/bin/ancho-rule-host"
	install -Dm644 include/ancho/rule.h "$(DESTDIR)$(PREFIX)/include/ancho/rule.h"
	install -Dm644 -t "$(RULES_DIR)" $(RULE_EXAMPLES) $(wildcard examples/rules/*)

uninstall::
	rm -f "$(DESTDIR)$(PREFIX)/bin/ancho-rule-host" "$(DESTDIR)$(PREFIX)/include/ancho/rule.h"
	rm -rf "$(RULES_DIR)"
