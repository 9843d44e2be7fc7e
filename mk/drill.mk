.PHONY: soak soak-short test-drills

# SEED=N replays a soak.
SOAK = $(BIN) drill --scenario soak $(if $(SEED),--seed $(SEED))

soak: build
	$(SOAK) --faults 1000

soak-short: build
	$(SOAK) --faults 120

# Every scenario on data, fsdp and mixed meshes, on disk and on the Cloud Storage emulator.
test-drills:
	go test -tags $(TAGS),drills -parallel 3 -run Matrix ./e2e/drill
