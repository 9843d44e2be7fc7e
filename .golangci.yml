version: "2"
run:
  build-tags: [disable_grpc_modules, torch, netns, drills, ssh, slurm, k8s, browser]
linters:
  default: standard
  enable: [errorlint, misspell, nolintlint, unconvert, usestdlibvars, wastedassign]
  exclusions:
    generated: strict
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
