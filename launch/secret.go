package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/internal/auth"
)

// SecretPath returns SecretFile or else the file that keeps the secret of jobs of this name, which
// need not exist yet.
func (j *Job) SecretPath() (string, error) {
	if j.SecretFile != "" {
		return j.SecretFile, nil
	}
	if len(j.Coordinator) > 0 {
		return "", Usagef("--coordinator needs that cluster's secret: pass --secret-file, or set %s", auth.Env)
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", Usagef("there is no place to keep the job's secret (%w): pass --secret-file", err)
	}
	return filepath.Join(home, ".waypost", "secrets", url.PathEscape(j.Name)+".secret"), nil
}

// Secret loads the secret at SecretPath. The first launch of a job without a SecretFile makes it.
func (j *Job) Secret() (*coordinator.Secret, error) {
	path, err := j.SecretPath()
	if err != nil {
		return nil, err
	}
	if j.SecretFile == "" {
		if err = os.MkdirAll(filepath.Dir(path), 0o700); err == nil {
			err = auth.New().Write(path)
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, fmt.Errorf("make the job's secret: %w", err)
		}
	}
	secret, err := auth.Load(path)
	if err != nil {
		return nil, UsageError{err}
	}
	if secret.IsReadOnly() {
		return nil, Usagef("%s holds a read-only credential; a job needs the full secret", path)
	}
	return secret, nil
}
