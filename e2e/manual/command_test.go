package manual_test

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/waypost/waypost/internal/jobtest"
)

// failing matches the commands that are shown because they exit with 1.
var failing = regexp.MustCompile(`^waypost (ckpt diff run@\d+ run@|plan .*llama-70b)`)

var patience = jobtest.Patience.String()

// A line is a command's words.
type line []string

func (l line) is(words ...string) bool {
	return len(l) > len(words) && slices.Equal(l[1:1+len(words)], words)
}

// own returns the words that are waypost's, and not those of a program that it starts.
func (l line) own() line {
	if end := slices.IndexFunc(l, func(word string) bool { return word == "--" || strings.HasSuffix(word, ".py") }); end >= 0 {
		return l[:end]
	}
	return l
}

// value returns the last value of any of the flags.
func (l line) value(flags ...string) (value string) {
	for i, word := range l.own() {
		if slices.Contains(flags, word) {
			value = l[i+1]
		}
	}
	return value
}

// with adds flags, which override those that are there.
func (l line) with(flags ...string) line { return slices.Concat(l.own(), flags, l[len(l.own()):]) }

// local moves a command's hosts to loopback and its absolute paths into the site.
func (s *site) local(l line) line {
	l = slices.Clone(l)
	for i, word := range l.own() {
		switch flag, _, joined := strings.Cut(word, "="); flag {
		case "--coordinator", "--peers", "--join", "--advertise", "--master", "--master-addr", "--ui", "--listen":
			if joined {
				s.t.Fatalf("write %s and its value apart, so that this test can move it to loopback", flag)
			}
			names := strings.Split(l[i+1], ",")
			for k, name := range names {
				names[k] = s.address(name)
			}
			l[i+1] = strings.Join(names, ",")
		case "--notice":
			s.t.Fatal("--notice may ask a cloud's metadata server: add this command to notRun")
		default:
			if filepath.IsAbs(word) {
				l[i] = s.dir + word
			}
		}
	}
	return l
}

func (s *site) address(name string) string {
	if s.addresses[name] == "" {
		s.addresses[name] = jobtest.FreeAddress(s.t)
	}
	return s.addresses[name]
}

// command runs one of the manual's commands, with whatever must run beside it.
func (s *site) command(text string) {
	l := line(s.words(text))
	switch {
	case l[0] == "export":
		s.env = append(s.env, l[1:]...)
		return
	case l.is("launch"):
		if slices.ContainsFunc(l.own(), func(word string) bool { return strings.HasPrefix(word, "--tpu") }) {
			s.t.Fatal("--tpu asks gcloud even in a dry run: add this command to notRun")
		}
		s.start(l.with("--dry-run")...).Exits(0)
		return
	case l.is("coordinator", "start"):
		s.cluster(l)
		return
	case l.value("--coordinator") != "":
		if !s.clustered {
			s.cluster(strings.Fields("waypost coordinator start --dir nodes --peers a:7070,b:7070,c:7070"))
		}
		l = l.with("--coordinator-timeout", patience)
	}
	switch l = s.local(l); {
	case l.is("train"):
		s.steps += 16 // enough for --profile
		s.onEachHost(l.with(small...).with(settings(fmt.Sprint("train.steps=", s.steps))...))
	case l.is("run"):
		s.onEachHost(l.with("--workers", "2", "--heartbeat", "1m"))
	case l.is("job"), l.is("profile"), l.value("--job", "--coordinator") != "" && !l.is("coordinator"), slices.Contains(l, "--watch"):
		s.besideAJob(l)
	case l.is("drill"):
		if l.value("--scenario") == "" {
			l = l.with("--scenario", "preempt-one")
		}
		if slices.Contains(l, "job.yaml") {
			l = l.with(small...)
		}
		s.start(l.with("--grace", patience)...).Exits(0)
	case l.is("bench", "allreduce"):
		s.start(l.with("--sizes", "4KiB")...).Exits(0)
	case failing.MatchString(text):
		s.start(l...).Exits(1)
	default:
		s.start(l...).Exits(0)
	}
}

// onEachHost runs a job's agent as many times at once as the job needs.
func (s *site) onEachHost(l line) {
	least, _, _ := strings.Cut(cmp.Or(l.value("--nodes", "--nnodes"), "1"), ":")
	hosts, _ := strconv.Atoi(least)
	agents := []*jobtest.Job{s.start(l...)}
	for len(agents) < hosts {
		agents = append(agents, s.start(l...))
	}
	for _, agent := range agents {
		agent.Exits(0)
	}
}

// cluster runs a `coordinator start` for each of its peers, until the page ends.
func (s *site) cluster(l line) {
	clear(s.addresses) // it takes the place of any earlier one
	l = s.local(l)
	peers := cmp.Or(l.value("--peers"), l.value("--advertise"))
	for peer := range strings.SplitSeq(peers, ",") {
		s.start(l.with("--advertise", peer, "--listen", peer, "--dir", filepath.Join(l.value("--dir"), peer))...).Await("", jobtest.Saying("serving at"))
	}
	s.start("waypost", "job", "ls", "--coordinator", peers, "--coordinator-timeout", patience).Exits(0)
	s.clustered = true
}

// besideAJob runs a command that looks at a running job, which has a checkpoint.
func (s *site) besideAJob(l line) {
	train := line(s.train(s.t.TempDir(), "train.steps=1e9", "checkpoint.every=20")).with("--job", cmp.Or(l.value("--job"), "gpt2"))
	if nodes := l.value("--coordinator"); nodes != "" {
		train = train.with("--coordinator", nodes)
	}
	job := s.start(train...)
	job.Await("checkpoint")
	switch {
	case slices.Contains(l, "--watch"):
		l = l.with("--limit", "1")
	case l.is("profile"):
		l = l.with("--timeout", patience)
	case l.is("drill"):
		l = l.with("--grace", patience)
	}
	looker := s.start(l...)
	if l.is("drill") { // which preempts the job, and leaves the restart to its supervisor
		job.Exits(75)
		job = s.start(train...)
	}
	looker.Exits(0)
	if !l.is("job", "preempt") && !l.is("job", "cancel") {
		jobtest.Signal(s.t, job.PID(), syscall.SIGTERM)
	}
	job.Wait()
}
