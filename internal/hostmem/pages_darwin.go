package hostmem

func preferHugePages([]byte) {}
