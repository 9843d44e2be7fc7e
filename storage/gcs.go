package storage

import (
	"context"
	"fmt"
)

func openGCS(_ context.Context, url string) (Store, error) {
	return nil, fmt.Errorf("%s: %w", url, ErrUnsupported)
}
