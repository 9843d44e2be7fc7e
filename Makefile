BIN := bin/waypost
PEERS := $(or $(WAYPOST_PEERS),$(HOME)/.cache/waypost-peers)
TORCH := $(PEERS)/torch
JAX := $(PEERS)/jax

# The tag drops the parts of the Cloud Storage client that only its gRPC transport uses.
TAGS := disable_grpc_modules
GOBUILD := CGO_ENABLED=0 go build -trimpath -tags $(TAGS)

# Should a test forget its own emulator, the Cloud Storage client still looks no further than here.
test race test-%: export STORAGE_EMULATOR_HOST := 127.0.0.1:1

.PHONY: build demo bench sweep test race lint test-torch test-netns

build:
	$(GOBUILD) -o $(BIN) ./cmd/waypost

demo: build
	examples/demo.sh $(BIN)

# sweep times inputs that nothing was tuned to. ONLY="train allreduce" picks some of the comparisons,
# and DIR the disk to measure.
bench sweep: build
	bench/peers/install
	$(TORCH)/bin/python bench/run.py $(BIN) $(TORCH) $(JAX) --dir $(or $(DIR),.) $(if $(filter sweep,$@),--sweep) $(ONLY)

test:
	go test -tags $(TAGS) ./...

race:
	go test -tags $(TAGS) -race ./...

# Runs the tests in the files behind a build tag, and no others.
tagged = $(shell git grep -lE '^//go:build $(1)( |$$)' -- '*_test.go')
suite = go test -tags $(TAGS),$(1) $(sort $(dir $(addprefix ./,$(tagged)))) \
	-run '^($(shell sed -nE 's/^func (Test[[:alnum:]_]*).*/\1/p' $(tagged) | paste -sd '|' -))$$'

test-torch:
	WAYPOST_PYTHON=$(TORCH)/bin/python $(call suite,torch)

# Needs root, iproute2 and nftables.
test-netns:
	$(call suite,netns)

lint:
	for module in $$(git ls-files '*go.mod'); do (cd $$(dirname $$module) && golangci-lint run ./...) || exit 1; done
	GOOS=darwin GOARCH=arm64 $(GOBUILD) -o /dev/null ./cmd/waypost
	ruff check .
	mypy

include $(wildcard mk/*.mk)
