// Package train_test runs `waypost train` on one host, with real processes and signals.
package train_test

import (
	"testing"

	"github.com/waypost/waypost/internal/jobtest"
)

func TestMain(m *testing.M) { jobtest.Main(m) }
