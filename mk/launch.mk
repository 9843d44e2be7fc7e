.PHONY: test-launch test-ssh test-slurm test-k8s

# The launchers against real servers. They need root, and .ci/install/launch to have run.
test-launch:
	go test -tags $(TAGS),ssh,slurm,k8s ./e2e/ssh ./e2e/slurm ./e2e/k8s

test-ssh test-slurm test-k8s: test-%:
	go test -tags $(TAGS),$* ./e2e/$*
