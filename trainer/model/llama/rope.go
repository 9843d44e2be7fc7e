package llama

import (
	"errors"
	"fmt"
	"math"
)

// Rope sets the frequencies of the rotary positions. Pair i of a head of n elements turns by
// Theta^(-2i/n) a position, before scaling.
type Rope struct {
	Theta float64 `json:"rope_theta"` // default 10000
	// Type is "default" for no scaling, "linear" to divide all frequencies by Factor, or "llama3".
	Type   string  `json:"rope_type"`
	Factor float64 `json:"factor,omitempty"`
	// Llama 3 divides the frequencies that turn fewer than Low times in Original positions, keeps
	// those that turn more than High times, and blends between.
	Low      float64 `json:"low_freq_factor,omitempty"`
	High     float64 `json:"high_freq_factor,omitempty"`
	Original int     `json:"original_max_position_embeddings,omitempty"`
}

func (r Rope) validate() error {
	switch {
	case r.Type != "default" && r.Type != "linear" && r.Type != "llama3":
		return fmt.Errorf("rope_type is %q; only default, linear or llama3 is implemented", r.Type)
	case !(r.Theta >= 1 && r.Theta <= math.MaxFloat32):
		return fmt.Errorf("rope_theta is %v; it must be at least 1, and fit a float32", r.Theta)
	case r.Type != "default" && !(r.Factor >= 1):
		return fmt.Errorf("the factor of rope_type %s is %v; it must be at least 1", r.Type, r.Factor)
	case r.Type == "llama3" && !(0 < r.Low && r.Low < r.High && r.Original > 0):
		return errors.New("rope_type llama3 needs 0 < low_freq_factor < high_freq_factor, and original_max_position_embeddings")
	}
	return nil
}

// frequencies returns the angle by which each pair of a head turns from one position to the next.
func (r Rope) frequencies(headSize int) []float32 {
	all := make([]float32, headSize/2)
	for i := range all {
		f := math.Pow(r.Theta, -2*float64(i)/float64(headSize))
		switch r.Type {
		case "linear":
			f /= r.Factor
		case "llama3":
			turns := f * float64(r.Original) / (2 * math.Pi)
			kept := min(1, max(0, (turns-r.Low)/(r.High-r.Low)))
			f *= kept + (1-kept)/r.Factor
		}
		all[i] = float32(f)
	}
	return all
}
