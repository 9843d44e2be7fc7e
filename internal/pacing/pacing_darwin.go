package pacing

// Stop does nothing, since macOS has no BBR.
func Stop(int) {}
