// Package coordinatorpb is the coordinator's gRPC API, generated from the files in ../proto.
// Go programs normally use it through package coordinator.
package coordinatorpb

//go:generate sh -c "cd ../proto && buf generate"
