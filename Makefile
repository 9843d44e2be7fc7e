BIN := bin/waypost
PEERS := $(or $(WAYPOST_PEERS),$(HOME)/.cache/waypost-peers)
TORCH := $(PEERS)/torch
JAX := $(PEERS)/jax

# The tag drops the parts of the Cloud Storage client that only its gRPC transport uses.
GOBUILD := CGO_ENABLED=0 go build -trimpath -tags disable_grpc_modules

# Should a test forget its own emulator, the Cloud Storage client still looks no further than here.
test race test-%: export STORAGE_EMULATOR_HOST := 127.0.0.1:1

.PHONY: build demo test race lint test-torch test-netns

build:
	$(GOBUILD) -o $(BIN) ./cmd/waypost

demo: build
	examples/demo.sh $(BIN)

test:
	go test ./...

race:
	go test -race ./...

# The packages that have files behind a build tag.
tagged = $(sort $(dir $(addprefix ./,$(shell git grep -lE '^//go:build.*\b$(1)\b' -- '*.go'))))

test-torch:
	WAYPOST_PYTHON=$(TORCH)/bin/python go test -tags torch $(call tagged,torch)

# Needs root, iproute2 and nftables.
test-netns:
	go test -tags netns $(call tagged,netns)

lint:
	for module in $$(git ls-files '*go.mod'); do (cd $$(dirname $$module) && golangci-lint run ./...) || exit 1; done
	GOOS=darwin GOARCH=arm64 go vet ./cmd/waypost
	ruff check .
	mypy

include $(wildcard mk/*.mk)
