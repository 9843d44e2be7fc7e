package launch_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/waypost/waypost/launch"
)

func TestQuotedWordsSurviveAShell(t *testing.T) {
	word := rapid.OneOf(rapid.StringOf(rapid.RuneFrom([]rune("a= '\"$`\\\n\r*~#!;{},[]é"))), rapid.StringMatching(`[^\x00]*`))
	rapid.Check(t, func(t *rapid.T) {
		words := rapid.SliceOfN(word, 1, 20).Draw(t, "words")
		job := launch.Job{Setup: "set -- other words"}
		command := job.AfterSetup("sh", append([]string{"printf", `%s\0`}, words...))
		got, err := exec.Command("sh", "-c", launch.Quote(command...)).Output()
		if want := strings.Join(words, "\x00") + "\x00"; err != nil || string(got) != want {
			t.Fatalf("got %q (%v), want %q", got, err, want)
		}
	})
}

func TestAFailedSetupEndsTheCommand(t *testing.T) {
	command := (&launch.Job{Setup: "false\necho on"}).AfterSetup("sh", []string{"echo", "agent"})
	if output, err := exec.Command(command[0], command[1:]...).Output(); err == nil || len(output) > 0 {
		t.Errorf("got %q, %v", output, err)
	}
}

func TestFilesOfAJob(t *testing.T) {
	dir := t.TempDir()
	if output, err := exec.Command("sh", "-ec", `cd "$0"; mkdir -p src/.git src/out base; mkfifo src/pipe
		touch src/a src/.git/x src/out/y base/w book; ln -s a src/link; ln -s . src/loop; ln -s gone src/dangling`, dir).CombinedOutput(); err != nil {
		t.Fatal(err, string(output))
	}
	in := func(name string) string { return filepath.Join(dir, name) }
	job := launch.Job{Dir: dir, Out: "src/out", Files: []string{in("src"), in("src/a")}, Init: in("base@20"), Data: []string{in("book"), in("absent"), "gs://b/c"}}
	files, err := job.List(job.Inputs())
	var got []string
	for _, file := range files {
		got = append(got, file.Path)
	}
	if want := []string{in("base/w"), in("book"), in("src/a"), in("src/link")}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q (%v), want %q", got, err, want)
	}
	if !launch.Among(job.Init, job.Inputs()) || launch.Among(in("books"), job.Inputs()) {
		t.Error("Among is wrong")
	}
	for _, name := range []string{"absent", "src/pipe"} {
		if _, err := job.List([]string{in(name)}); !errors.As(err, new(launch.UsageError)) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAJobKeepsItsOwnSecret(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	secret := func(name string) string {
		job := launch.Job{Name: name}
		s, err := job.Secret()
		path, _ := job.SecretPath()
		if info, _ := os.Stat(path); err != nil || info.Mode() != 0o600 || !launch.Within(path, os.Getenv("HOME")) {
			t.Fatalf("%s: %v, %v", path, info, err)
		}
		return string(s.Bytes())
	}
	if first := secret("a"); first != secret("a") || first == secret("../../../a") {
		t.Error("want one secret for each name")
	}
	if _, err := (&launch.Job{Name: "a", Coordinator: []string{"c:1"}}).Secret(); err == nil {
		t.Error("a cluster's secret was made up")
	}
}

func TestAFolderIsSentWithoutTheSecret(t *testing.T) {
	dir := t.TempDir()
	if output, err := exec.Command("sh", "-ec", `cd "$0"; touch train.py key; ln -s key link`, dir).CombinedOutput(); err != nil {
		t.Fatal(err, string(output))
	}
	job := launch.Job{Dir: dir, Files: []string{dir}, SecretFile: filepath.Join(dir, "key")}
	if files, err := job.List(job.Inputs()); err != nil || len(files) != 1 || filepath.Base(files[0].Path) != "train.py" {
		t.Errorf("got %v (%v), want train.py alone", files, err)
	}
}

func TestPatternSendsItsMatches(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"a.txt", "b.md"} {
		if err := os.WriteFile(filepath.Join(dir, name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	here, elsewhere := filepath.Join(dir, "*.txt"), filepath.Join(dir, "*.bin")
	inputs := (&launch.Job{Dir: dir, Out: "run", Data: []string{here, elsewhere}}).Inputs()
	if len(inputs) != 1 || inputs[0] != filepath.Join(dir, "a.txt") || !launch.Among(here, inputs) || launch.Among(elsewhere, inputs) {
		t.Errorf("the inputs are %v", inputs)
	}
}
