package outdir

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"strconv"

	"github.com/waypost/waypost/storage"
)

const (
	control = ".waypost"
	epochs  = control + "/epochs"
)

// ErrFenced means that another writer has taken the output over.
var ErrFenced = errors.New("another writer has taken over")

// Epoch is one generation's right to commit.
type Epoch struct {
	Number int64
	Token  string // tells this claim from one with the same number in a copy of the output
}

func (e Epoch) name() string { return epochName(e.Number) }

func epochName(number int64) string { return fmt.Sprintf("%s/%08d", epochs, number) }

func (d Dir) epochs(ctx context.Context) (numbers []int64, highest int64, err error) {
	files, err := d.List(ctx, epochs)
	for _, file := range files {
		if number, err := strconv.ParseInt(path.Base(file.Name), 10, 48); err == nil && file.Name == epochName(number) {
			numbers, highest = append(numbers, number), max(highest, number)
		}
	}
	return numbers, highest, err
}

// Claim takes the next epoch, which fences every earlier writer. The caller holds the lock.
// It also returns the attempts that it found beforehand.
func (d Dir) Claim(ctx context.Context) (Epoch, []Attempt, error) {
	_, highest, err := d.epochs(ctx)
	if err != nil {
		return Epoch{}, nil, err
	}
	// A copy of the output may have left .waypost behind.
	attempts, err := d.Attempts(ctx)
	if err != nil {
		return Epoch{}, nil, err
	} else if len(attempts) > 0 {
		highest = max(highest, attempts[len(attempts)-1].Epoch)
	}
	epoch := Epoch{highest + 1, rand.Text()}
	if err = d.Put(ctx, epoch.name(), []byte(epoch.Token)); errors.Is(err, storage.ErrExist) {
		err = fmt.Errorf("%s: %w", d.URL(""), ErrFenced)
	}
	return epoch, attempts, err
}

// Sees reports whether the claim to epoch is in this store.
func (d Dir) Sees(ctx context.Context, epoch Epoch) (bool, error) {
	token, err := storage.ReadFile(ctx, d, epoch.name(), 1024)
	if errors.Is(err, storage.ErrNotExist) {
		return false, nil
	}
	return string(token) == epoch.Token, err
}

// TryWrite checks that this process can create files, under a name that holds the given text.
func (d Dir) TryWrite(ctx context.Context, text string) error {
	name := control + "/probe-" + text
	if err := d.Put(ctx, name, nil); err != nil {
		return err
	}
	return d.Delete(ctx, name)
}

// Check fails with ErrFenced if a later epoch has been claimed.
func (d Dir) Check(ctx context.Context, epoch Epoch) error {
	_, highest, err := d.epochs(ctx)
	if err == nil && highest > epoch.Number {
		return fmt.Errorf("%s: %w, with epoch %d after our %d", d.URL(""), ErrFenced, highest, epoch.Number)
	}
	return err
}

// DropEarlier deletes the claims before epoch.
func (d Dir) DropEarlier(ctx context.Context, epoch Epoch) error {
	numbers, _, err := d.epochs(ctx)
	for _, number := range numbers {
		if number < epoch.Number && err == nil {
			err = d.Delete(ctx, epochName(number))
		}
	}
	return err
}
