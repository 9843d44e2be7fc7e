.PHONY: test-ui

# The page in Chromium, and the readers of TensorBoard and Prometheus. .ci/install/ui installs them.
test-ui:
	PATH="$$PATH:$(PEERS)/prometheus/usr/bin" WAYPOST_TENSORBOARD_PYTHON=$(PEERS)/tensorboard/bin/python \
	  go test -tags $(TAGS),browser ./e2e/ui
