package wire

func stopPacing(int) {}
