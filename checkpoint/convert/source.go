// Package convert moves checkpoints between stores, meshes and formats: it imports safetensors
// files and Hugging Face folders, exports Hugging Face folders, and copies checkpoints. All of it
// streams, in memory that does not grow with the tensors' size.
package convert

import (
	"context"
	"errors"
	"fmt"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/internal/manifest"
	"github.com/waypost/waypost/storage"
)

// ConfigKey is the entry of a checkpoint's metadata that holds the model's config.json.
const ConfigKey = "hf_config"

// Progress is told, possibly from several goroutines, that more of a total of bytes are done.
type Progress func(more, total int64)

// Of returns a function that reports towards a total. It works on a nil Progress.
func (p Progress) Of(total int64) func(more int64) {
	return func(more int64) {
		if p != nil {
			p(more, total)
		}
	}
}

// A Source is an open checkpoint, or a model that other software wrote.
type Source struct {
	*checkpoint.Reader
	url    string
	store  storage.Store // of a foreign model
	config []byte
	last   rankFile // of a sharded folder
	doubt  string
}

// Open opens any of these, on disk or in a bucket:
//
//   - a checkpoint, by any reference that [checkpoint.Open] takes;
//   - a safetensors file;
//   - a Hugging Face folder, with or without an index;
//   - a sharded folder from PyTorch's HuggingFaceStorageWriter.
//
// A foreign model's state maps each stored name to its tensor. Pickle files are refused with
// ErrPickle. ctx governs the Source's whole life.
func Open(ctx context.Context, ref string) (*Source, error) {
	if dir, name := storage.Split(ref); ref != "" && name != manifest.Name {
		if s, err := openForeign(ctx, dir, name, oneFile); s != nil || err != nil {
			return s, err
		}
	}
	r, err := checkpoint.Open(ctx, ref)
	if err == nil {
		return &Source{Reader: r, url: r.Info().URL}, nil
	}
	if errors.Is(err, checkpoint.ErrNotFound) {
		if s, err := openForeign(ctx, ref, "", folderFiles); s != nil || err != nil {
			return s, err
		}
	}
	return nil, err
}

// Foreign reports whether the source is not a checkpoint, and so has no checksums.
func (s *Source) Foreign() bool { return s.store != nil }

// Doubt says why a sharded folder may be incomplete, and is empty for most sources. Copy and Export
// refuse a source in doubt, with ErrUnconfirmed, until [Source.Confirm] settles it.
func (s *Source) Doubt() string { return s.doubt }

// Info describes the source. A foreign one has only a URL and a size.
func (s *Source) Info() checkpoint.Info {
	info := s.Reader.Info()
	info.URL = s.url
	return info
}

// Metadata returns a checkpoint's metadata, or a foreign model's config.json under ConfigKey.
func (s *Source) Metadata() map[string]string {
	if s.config != nil {
		return map[string]string{ConfigKey: string(s.config)}
	}
	return s.Reader.Metadata()
}

// Close frees the source's files.
func (s *Source) Close() {
	s.Reader.Close()
	if s.store != nil {
		_ = s.store.Close() // nothing was written
	}
}

// A finder returns the weight files at name in a store, or none if there is no foreign model.
type finder func(ctx context.Context, store storage.Store, name string) (weights, error)

// openForeign returns nil and no error if find finds nothing.
func openForeign(ctx context.Context, dir, name string, find finder) (s *Source, err error) {
	store, err := storage.Open(ctx, dir)
	if err != nil {
		return nil, err
	}
	defer func() {
		if s == nil {
			_ = store.Close()
		}
	}()
	found, err := find(ctx, store, name)
	if err != nil || len(found.files) == 0 {
		return nil, err
	}
	config, err := readJSON(ctx, store, configName, maxConfig, new(map[string]any))
	if err != nil && !errors.Is(err, storage.ErrNotExist) {
		return nil, err
	}
	r, err := checkpoint.OpenSafetensors(ctx, store, found.files...)
	if err != nil {
		return nil, diagnose(ctx, store, found.files, err)
	}
	held := make(map[string]bool, len(r.Tree().Names))
	for _, name := range r.Tree().Names {
		held[name] = true
	}
	for name, file := range found.promised {
		if !held[name] {
			r.Close()
			return nil, fmt.Errorf("%s lacks %q, which the index says it holds", store.URL(file), name)
		}
	}
	s = &Source{Reader: r, url: store.URL(name), store: store, config: config}
	if err := s.checkRanks(ctx); err != nil {
		r.Close()
		return nil, err
	}
	return s, nil
}
