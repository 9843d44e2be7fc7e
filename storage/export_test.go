package storage

import "time"

func init() { firstPause = time.Millisecond }

// SetPartSize lets a test make uploads of many parts from few bytes.
func SetPartSize(store Store, size int) { store.(*gcs).part = size }

// SetBatchSize lets a test reach further pages and levels of composing with few objects.
func SetBatchSize(store Store, size int) { store.(*gcs).page, store.(*gcs).compose = size, size }

const MaxTransfers = maxTransfers
