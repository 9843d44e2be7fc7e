package stage

func preferHugePages([]byte) {}
