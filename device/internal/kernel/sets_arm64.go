package kernel

// Supported returns the sets that this CPU can run, the fastest last. Every arm64 CPU has NEON.
func Supported() []*Set { return []*Set{&portable, &setNEON} }
