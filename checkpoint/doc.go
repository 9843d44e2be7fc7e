// Package checkpoint saves and restores training state, on disk or in a bucket, from one process or many.
//
// A state is a tree of Go values (package tree) whose leaves may be sharded tensors (package
// tensor). A [Manager] is a job's one writer: it saves, resumes and deletes old checkpoints.
// A [Reader] reads any checkpoint, on any mesh, while its job runs or long after.
//
// A checkpoint exists if and only if its manifest does. Four rules keep it whole:
//
//  1. Every save writes into a fresh folder, and no file is ever changed.
//  2. The manifest is written last, atomically, once every host's files are durable.
//  3. A writer checks that its epoch is still the newest before and after writing a manifest.
//  4. Deleting happens only after a commit, and takes the manifest first.
package checkpoint
