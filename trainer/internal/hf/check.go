package hf

import "fmt"

// Limits on a model's sizes, far above any published one.
const (
	MaxLayers = 1 << 14
	MaxWidth  = 1 << 20
	MaxSize   = 1 << 24
)

// Within checks a size.
func Within(name string, size, most int) error {
	if size < 1 || size > most {
		return fmt.Errorf("%s is %d; it must be from 1 to %d", name, size, most)
	}
	return nil
}

// Context checks that a model has enough positions.
func Context(context, positions int) error {
	if context > positions {
		return fmt.Errorf("context is %d, but the model has only %d positions; use at most that", context, positions)
	}
	return nil
}

// Dropout checks rates of dropout.
func Dropout(rates ...float64) error {
	for _, rate := range rates {
		if !(rate >= 0 && rate < 1) {
			return fmt.Errorf("dropout is %v; it must be at least 0 and below 1", rate)
		}
	}
	return nil
}

// Epsilon checks what a norm adds to the variance.
func Epsilon(eps float64) error {
	if !(eps > 0 && eps <= 1) {
		return fmt.Errorf("the norm's epsilon is %v; it must be above 0 and at most 1", eps)
	}
	return nil
}
