package manual_test

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/waypost/waypost/internal/auth"
	"github.com/waypost/waypost/internal/jobtest"
	"github.com/waypost/waypost/storage/gcstest"
)

// small shrinks any job of the manual. Its width divides by their numbers of heads.
var small = settings("model.layers=1", "model.width=24", "model.context=16", "timeouts.heartbeat=1m")

func settings(assignments ...string) (args []string) {
	for _, assignment := range assignments {
		args = append(args, "--set", assignment)
	}
	return args
}

var book = strings.Repeat("It was a dark and stormy night. ", 99)

// newStock returns a folder with the files that the manual takes a reader to have.
func newStock(t *testing.T) string {
	dir := t.TempDir()
	for name, content := range map[string]string{
		"book.txt": book, "corpus/a.txt": book, "corpus/b.txt": book, "tokens.bin": strings.Repeat("\x07\x00\x00\x00", 999),
		"job.yaml": "data: {files: [book.txt]}\n", "train.py": "", "src/model.py": "", "hosts": "a\nb\nc\n",
		"secret": rand.Text(), "llama-70b/config.json": read(t, "testdata/llama-70b.json"),
		"bin/python": "#!/bin/sh\n",
		"bin/ssh":    "#!/bin/sh\necho hostname host.invalid\n", // a dry run asks for the configuration
	} {
		jobtest.Write(t, filepath.Join(dir, name), content)
	}
	if err := os.Chmod(filepath.Join(dir, "train.py"), 0o644); err != nil {
		t.Fatal(err)
	}
	for name, model := range map[string][]string{
		"gpt2":     {"model.vocab=4000", "model.context=32"},
		"my-llama": {"model.arch=llama", "model.width=8", "model.layers=8", "model.context=512"},
	} {
		out := jobtest.Out(t)
		jobtest.Run(t, 0, jobtest.Tiny(out, append(model, "train.steps=1", "train.batch=2", "mesh.data=1")...)...)
		jobtest.Run(t, 0, "ckpt", "export", out, filepath.Join(dir, name))
	}
	return dir
}

// A site is where one page is followed: a folder, a home, a bucket, and hosts on loopback.
type site struct {
	t         *testing.T
	dir       string
	env       []string
	bucket    *gcstest.Server
	addresses map[string]string // by the manual's name for each
	steps     int               // grows, so that each job has some left to do
	clustered bool
}

var (
	mentionsRun = regexp.MustCompile(`(?m)^waypost (?:ckpt \w+|sample|ui) run\b`)
	stepOfRun   = regexp.MustCompile(`\brun@(\d+)`)
)

func newSite(t *testing.T, stock string, p page) *site {
	s := &site{t: t, dir: t.TempDir(), bucket: gcstest.New(), addresses: map[string]string{}}
	if err := os.CopyFS(s.dir, os.DirFS(stock)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.bucket.Close)
	s.env = []string{
		"PATH=" + s.dir + "/bin:" + os.Getenv("PATH"), "HOME=" + s.dir + "/home", "TMPDIR=" + os.TempDir(), "GORACE=" + os.Getenv("GORACE"),
		"WAYPOST_SCOPE=" + rand.Text()[:8], gcstest.HostVariable + "=" + s.bucket.Host(), auth.Env + "=" + s.dir + "/secret",
	}

	var text string
	for _, it := range p.items {
		text += it.text + "\n"
	}
	// A page may take it that the reader has a secret, or an output named run.
	if !strings.Contains(text, "secret new cluster.secret") {
		s.write("cluster.secret", read(t, s.dir+"/secret"))
	}
	if mentionsRun.MatchString(text) && !strings.Contains(text, "--out run") {
		steps := []int{2}
		for _, match := range stepOfRun.FindAllStringSubmatch(text, -1) {
			step, _ := strconv.Atoi(match[1])
			steps = append(steps, step)
		}
		slices.Sort(steps)
		for _, s.steps = range slices.Compact(steps) {
			s.start(s.train("run", fmt.Sprint("train.steps=", s.steps), "checkpoint.keep=0")...).Exits(0)
		}
	}
	return s
}

// train returns the command that trains job.yaml.
func (s *site) train(out string, assignments ...string) []string {
	return slices.Concat([]string{"waypost", "train", "job.yaml", "--json", "--out", out}, small, settings(assignments...))
}

func (s *site) write(name, content string) { jobtest.Write(s.t, filepath.Join(s.dir, name), content) }

func (s *site) start(command ...string) *jobtest.Job {
	s.t.Helper()
	cmd := exec.Command("env", command...) // which searches the site's PATH
	cmd.Dir, cmd.Env = s.dir, s.env
	return jobtest.StartCommand(s.t, cmd)
}

var (
	inert    = regexp.MustCompile(`'[^']*'|"[^"]*"|\s#.*`)
	operator = regexp.MustCompile("[|&;<>`()\n]")
)

// words has bash split and expand a simple command, without running it.
func (s *site) words(line string) []string {
	s.t.Helper()
	line = strings.ReplaceAll(line, "\\\n", "")
	if operator.MatchString(inert.ReplaceAllString(line, "")) {
		s.t.Fatal("only a simple command is run: add this one to notRun, with the reason")
	}
	bash := exec.Command("bash", "-c", `printf '%s\0' `+line)
	bash.Dir, bash.Env = s.dir, s.env
	printed, err := bash.Output()
	if err != nil {
		s.t.Fatalf("bash: %v", err)
	}
	return strings.Split(strings.TrimSuffix(string(printed), "\x00"), "\x00")
}

var bucketPattern = regexp.MustCompile(`gs://` + gcstest.Bucket + `/([^"\s\]]+)`)

// jobFile plans a job file as it stands, and trains it for two steps.
func (s *site) jobFile(it item) {
	name := fmt.Sprint("job", it.line)
	s.write(name+".yaml", it.text)
	s.start("waypost", "plan", name+".yaml").Exits(0)

	for _, match := range bucketPattern.FindAllStringSubmatch(it.text, -1) {
		s.upload(strings.ReplaceAll(match[1], "*", "0"), strings.Repeat("\x07\x00\x00\x00", 999))
	}
	command := append([]string{"waypost", "train", name + ".yaml", "--out", name}, settings("train.steps=2", "model.context=16", "timeouts.heartbeat=1m")...)
	if !strings.Contains(it.text, "init:") {
		command = append(command, small...)
	}
	if !strings.Contains(it.text, "data:") {
		command = append(command, "--data", "book.txt")
	}
	s.start(command...).Exits(0)
}

func (s *site) upload(name, content string) {
	url := fmt.Sprintf("http://%s/upload/storage/v1/b/%s/o?uploadType=media&name=%s", s.bucket.Host(), gcstest.Bucket, name)
	reply, err := http.Post(url, "application/octet-stream", strings.NewReader(content))
	if err != nil || reply.StatusCode != http.StatusOK {
		s.t.Fatalf("upload %s: %v, %v", name, reply, err)
	}
	reply.Body.Close()
}
