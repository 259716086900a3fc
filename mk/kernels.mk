# `make test-kernels` runs the promise's tests on Debian's 6.1 and 6.12 kernels, under QEMU.
.PHONY: test-kernels
test-kernels:
	scripts/kernels
