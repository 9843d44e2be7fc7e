package jobtest

import "testing"

func TestAnAddressIsGivenOnce(t *testing.T) {
	first := FreeAddress(t)
	ports.Add(-1) // as in another process that has come to the same port
	if second := FreeAddress(t); second == first {
		t.Errorf("%s was given twice", first)
	}
}
