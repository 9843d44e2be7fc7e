package job

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// assign stores a decoded YAML value in the setting. Paths are taken relative to dir.
func (s setting) assign(value any, dir string) error {
	list, isList := value.([]any)
	switch s.field.Kind() {
	case reflect.Slice:
		if !isList {
			list = []any{value}
		}
		s.field.Set(reflect.MakeSlice(s.field.Type(), len(list), len(list)))
	case reflect.Array:
		if text, isText := value.(string); isText {
			for item := range strings.SplitSeq(strings.Trim(text, "[]() "), ",") {
				list = append(list, item)
			}
		}
		if len(list) != s.field.Len() {
			return fmt.Errorf("want a list of %d numbers in square brackets", s.field.Len())
		}
	default:
		return s.assignScalar(s.field, value, dir)
	}
	for i, item := range list {
		if err := s.assignScalar(s.field.Index(i), item, dir); err != nil {
			return err
		}
	}
	return nil
}

var shortUnits = strings.NewReplacer(" ", "", "hours", "h", "hour", "h", "minutes", "m", "minute", "m", "mins", "m", "min", "m",
	"seconds", "s", "second", "s", "secs", "s", "sec", "s")

func (s setting) assignScalar(field reflect.Value, value any, dir string) error {
	if _, isPattern := field.Interface().(Pattern); isPattern && value == nil {
		return errors.New("a pattern has no value; put quotes around one with a leading !, which YAML takes for a tag")
	} else if value == nil {
		return errors.New("it has no value; give one, or remove the key to take the default")
	}
	if kind := reflect.TypeOf(value).Kind(); kind == reflect.Slice || kind == reflect.Map {
		return errors.New("want a single value, not a list or a mapping")
	}
	text := strings.TrimSpace(fmt.Sprint(value))
	if _, isPath := field.Interface().(Path); !isPath {
		text = strings.TrimSuffix(text, ",") // as after each line of JSON or Python
	}
	switch target := field.Addr().Interface().(type) {
	case *Path:
		if _, isText := value.(string); !isText || text == "" {
			return fmt.Errorf("want a path, got %q; put quotes around a name that looks like a number", text)
		}
		path, err := resolve(text, dir)
		*target = path
		return err
	case *Pattern:
		*target = Pattern(text)
		if _, err := path.Match(text, ""); err != nil || text == "" {
			return fmt.Errorf("want a pattern of parameter names, like \"*.h.[0-3]\", got %q", text)
		}
		return nil
	case *string:
		choices := Choices(s.key)
		at := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(bare(choice), bare(text)) })
		if at < 0 {
			return fmt.Errorf("want %s, got %q", strings.Join(choices, " or "), text)
		}
		*target = choices[at]
		return nil
	case *bool:
		word := strings.ToLower(text)
		*target = slices.Contains([]string{"true", "yes", "on", "1"}, word)
		if !*target && !slices.Contains([]string{"false", "no", "off", "0"}, word) {
			return fmt.Errorf("want true or false, got %q", text)
		}
		return nil
	case *time.Duration:
		duration, err := time.ParseDuration(shortUnits.Replace(strings.ToLower(text)))
		if *target = duration; err != nil || s.inRange(float64(duration)) != nil {
			return fmt.Errorf("want a positive duration with a unit, like 30s or 10m, got %q", text)
		}
		return nil
	case *Bytes:
		size, err := humanize.ParseBytes(text)
		if *target = Bytes(size); err != nil || strings.Contains(text, ",") || *target < 1 {
			return fmt.Errorf("want a size, like 512MiB or 4GiB, got %q", text)
		}
		return nil
	}
	return s.assignNumber(field, text)
}

func (s setting) assignNumber(field reflect.Value, text string) error {
	digits := strings.ReplaceAll(text, "_", "")
	number, err := strconv.ParseFloat(digits, 64)
	if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
		return fmt.Errorf("want a number, like 1000 or 0.001, got %q", text)
	}
	if err := s.inRange(number); err != nil {
		return fmt.Errorf("%w, got %s", err, text)
	}
	if field.CanFloat() {
		field.SetFloat(number)
		return nil
	}
	// A float64 would round large seeds.
	exact, _, err := big.ParseFloat(digits, 10, 128, big.ToNearestEven)
	if err != nil || !exact.IsInt() {
		return fmt.Errorf("want a whole number, got %s", text)
	}
	switch whole, _ := exact.Int(nil); {
	case field.CanUint() && whole.IsUint64():
		field.SetUint(whole.Uint64())
	case field.CanInt() && whole.IsInt64():
		field.SetInt(whole.Int64())
	default:
		return fmt.Errorf("want a whole number from 0 to %d, got %s", math.MaxInt64, text)
	}
	return nil
}

func (s setting) inRange(number float64) error {
	bound := func(rule string) (float64, bool) {
		value, err := strconv.ParseFloat(s.rules.Get(rule), 64)
		return value, err == nil
	}
	if low, ok := bound("min"); ok && number < low {
		return fmt.Errorf("want at least %s", s.rules.Get("min"))
	}
	if high, ok := bound("max"); ok && number > high {
		return fmt.Errorf("want at most %s", s.rules.Get("max"))
	}
	if high, ok := bound("below"); ok && number >= high {
		return fmt.Errorf("want less than %s", s.rules.Get("below"))
	}
	return nil
}

func resolve(path, dir string) (Path, error) {
	if strings.Contains(path, "://") {
		return Path(path), nil
	}
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		home, err := os.UserHomeDir()
		return Path(filepath.Join(home, rest)), err
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	path, err := filepath.Abs(path)
	return Path(path), err
}
