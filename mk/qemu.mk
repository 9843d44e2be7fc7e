.PHONY: test-qemu

# The NEON kernels, under emulation. Needs .ci/install/qemu to have run.
test-qemu:
	GOOS=linux GOARCH=arm64 CGO_ENABLED=0 go test -exec qemu-aarch64 ./device -rapid.checks=25
