VULNDB ?= https://vuln.go.dev

.PHONY: vuln

# VULNDB=file:///FOLDER takes a local copy of the database.
vuln:
	go run golang.org/x/vuln/cmd/govulncheck@v1.10.0 -db $(VULNDB) -tags $(TAGS) ./cmd/waypost
