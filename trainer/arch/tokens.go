package arch

import "encoding/json"

// EndTokens returns the tokens that end a text, from a Hugging Face config.json.
func EndTokens(config []byte) ([]int32, error) {
	f, err := parse(config)
	if err != nil {
		return nil, err
	}
	var many []int32
	var one int32
	switch value := f.Options["eos_token_id"]; {
	case value == nil || json.Unmarshal(value, &many) == nil:
		return many, nil
	case json.Unmarshal(value, &one) == nil:
		return []int32{one}, nil
	default:
		return nil, f.Refuse("eos_token_id", "it must be a token id, a list of them, or null")
	}
}
