# `make test-kernels` runs the promise's tests under QEMU: on Debian's 6.1 and 6.12 kernels, and then on arm64.
.PHONY: test-kernels
test-kernels:
	scripts/kernels
	ARCH=arm64 scripts/kernels
