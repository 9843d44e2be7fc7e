package launch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"time"
)

var plainWord = regexp.MustCompile(`^[A-Za-z0-9_@%+:,./-][A-Za-z0-9_@%+:,./=-]*$`)

// Quote returns the text from which a POSIX shell reads exactly these words.
func Quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if quoted[i] = word; !plainWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

// AfterSetup returns a command that runs Setup in a shell, and then becomes command. A line of Setup
// that fails ends it.
func (j *Job) AfterSetup(shell string, command []string) []string {
	if j.Setup == "" {
		return command
	}
	// The command is written out, since a file that Setup sources would see positional parameters.
	return []string{shell, "-c", "set -e\n" + j.Setup + "\nexec " + Quote(command...)}
}

// toolTimeout bounds a call of a site's command.
const toolTimeout = 2 * time.Minute

// Call runs one of the site's commands, like sbatch or kubectl, and returns its standard output.
// The error holds its standard error.
func Call(ctx context.Context, input []byte, command ...string) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, toolTimeout, fmt.Errorf("no answer within %v", toolTimeout))
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr, cmd.WaitDelay = bytes.NewReader(input), &stderr, time.Second
	output, err := cmd.Output()
	switch {
	case err == nil:
		return string(output), nil
	case errors.Is(err, exec.ErrNotFound):
		return "", fmt.Errorf("%s is not on the PATH: install it, or launch from a machine that has it", command[0])
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	}
	return "", fmt.Errorf("%s: %w\n%s", Quote(command...), err, bytes.TrimSpace(stderr.Bytes()))
}
