# `make fuzz` fuzzes each thing that ancho parses for ten minutes. It needs cargo-fuzz.
# `make fuzz ONLY='script call' FUZZ_SECONDS=60` runs those targets, for that long each.
FUZZ_SECONDS ?= 600

.PHONY: fuzz
fuzz:
	fuzz/run $(FUZZ_SECONDS) $(ONLY)
