package storage

// SetPartSize lets a test make uploads of many parts from few bytes.
func SetPartSize(store Store, size int) { store.(*gcs).part = size }

const MaxTransfers = maxTransfers
