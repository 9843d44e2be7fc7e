PLATFORMS := linux_amd64 linux_arm64 darwin_amd64 darwin_arm64

.PHONY: dist

# Static archives, and their checksums in dist/SHA256SUMS.
dist:
	rm -rf dist
	set -e; for platform in $(PLATFORMS); do \
	  name=waypost_$$platform; \
	  GOOS=$${platform%_*} GOARCH=$${platform#*_} $(GOBUILD) -buildvcs=auto -ldflags '-s -w' -o dist/$$name/waypost ./cmd/waypost; \
	  cp LICENSE dist/$$name; \
	  tar -C dist -czf dist/$$name.tar.gz $$name; \
	done
	cd dist && shasum -a 256 *.tar.gz >SHA256SUMS
