package drill

import (
	"encoding/xml"
	"fmt"
	"io"
	"strings"
	"time"
)

// A Report is a drill's verdict.
type Report struct {
	Passed bool   `json:"passed"`
	Seed   uint64 `json:"seed"`
	Steps  int64  `json:"steps"`
	// Deterministic is false for a script whose two undisturbed runs differ, and nil in a live drill.
	Deterministic *bool    `json:"deterministic,omitempty"`
	Scenarios     []Result `json:"scenarios"`
	Advice        *Advice  `json:"advice,omitempty"`
	Scratch       string   `json:"scratch,omitempty"` // if it was kept
}

// Cost is what a fault cost the job. A field that does not apply is nil.
type Cost struct {
	// SyncStep is the step that a notice stopped all ranks at.
	SyncStep              *int64   `json:"sync_step"`
	NoticeToCommitSeconds *float64 `json:"notice_to_commit_seconds"`
	// RecoverySeconds runs from the fault, or from the new launch if the fault ended the job,
	// to the end of the first step that the job had not completed before.
	RecoverySeconds float64 `json:"recovery_seconds"`
	// StepsLost counts the completed steps that were done again.
	StepsLost int64 `json:"steps_lost"`
}

// A Result is the verdict on one scenario. Its Cost has the last sync step, the longest times and
// all lost steps of its faults.
type Result struct {
	Name   string `json:"name"`
	Passed bool   `json:"passed"`
	Cost
	// Identical says whether the final state has the undisturbed run's bits. Where that cannot be
	// expected, Restored says whether each restore gave what was saved.
	Identical *bool    `json:"bit_identical"`
	Restored  *bool    `json:"restored_identical,omitempty"`
	Problems  []string `json:"problems,omitempty"`
	Faults    []Fault  `json:"faults"`
	Usage     *Trend   `json:"usage,omitempty"`
	Seconds   float64  `json:"seconds"`
}

// A Fault is one that was injected.
type Fault struct {
	Name   string `json:"name"`
	Step   int64  `json:"step"` // the last that the job had completed
	Worker *int   `json:"worker,omitempty"`
	Detail string `json:"detail,omitempty"`
	Cost
}

func (r *Result) sumUp() {
	r.Passed, r.Faults = len(r.Problems) == 0, append([]Fault{}, r.Faults...)
	for _, f := range r.Faults {
		r.RecoverySeconds, r.StepsLost = max(r.RecoverySeconds, f.RecoverySeconds), r.StepsLost+f.StepsLost
		if f.SyncStep != nil {
			r.SyncStep = f.SyncStep
		}
		if took := f.NoticeToCommitSeconds; took != nil && (r.NoticeToCommitSeconds == nil || *took > *r.NoticeToCommitSeconds) {
			r.NoticeToCommitSeconds = took
		}
	}
}

// Table returns a heading and a row for each scenario.
func (r *Report) Table() [][]string {
	rows := [][]string{{"SCENARIO", "VERDICT", "SYNC STEP", "NOTICE TO COMMIT", "RECOVERY", "STEPS LOST", "FINAL STATE"}}
	for _, s := range r.Scenarios {
		verdict, sync, commit, recovery := "FAIL", "-", "-", "-"
		if s.Passed {
			verdict = "pass"
		}
		if s.SyncStep != nil {
			sync = fmt.Sprint(*s.SyncStep)
		}
		if s.NoticeToCommitSeconds != nil {
			commit = round(duration(*s.NoticeToCommitSeconds))
		}
		if s.RecoverySeconds > 0 {
			recovery = round(duration(s.RecoverySeconds))
		}
		rows = append(rows, []string{s.Name, verdict, sync, commit, recovery, fmt.Sprint(s.StepsLost), s.state()})
	}
	return rows
}

func (r Result) state() string {
	switch {
	case r.Identical != nil && *r.Identical:
		return "bit-identical"
	case r.Identical != nil:
		return "DIFFERS"
	case r.Restored != nil && *r.Restored:
		return "restored as saved"
	case r.Restored != nil:
		return "NOT RESTORED AS SAVED"
	}
	return "not compared"
}

// round writes a duration with about three digits.
func round(d time.Duration) string {
	unit := time.Microsecond
	for unit < time.Second && d >= 1000*unit {
		unit *= 10
	}
	return d.Round(unit).String()
}

// JUnit writes the report as a JUnit test suite, with a case for each scenario.
func (r *Report) JUnit(w io.Writer) error {
	type failure struct {
		Message string `xml:"message,attr"`
		Text    string `xml:",chardata"`
	}
	type testCase struct {
		Name    string   `xml:"name,attr"`
		Class   string   `xml:"classname,attr"`
		Time    string   `xml:"time,attr"`
		Failure *failure `xml:"failure"`
		Output  string   `xml:"system-out"`
	}
	suite := struct {
		XMLName  xml.Name   `xml:"testsuite"`
		Name     string     `xml:"name,attr"`
		Tests    int        `xml:"tests,attr"`
		Failures int        `xml:"failures,attr"`
		Cases    []testCase `xml:"testcase"`
		Output   string     `xml:"system-out,omitempty"`
	}{Name: "waypost drill", Tests: len(r.Scenarios)}
	table := r.Table()
	for i, s := range r.Scenarios {
		c := testCase{Name: s.Name, Class: "waypost.drill", Time: fmt.Sprintf("%.3f", s.Seconds), Output: fmt.Sprint("seed: ", r.Seed)}
		for column := 2; column < len(table[0]); column++ {
			c.Output += fmt.Sprintf("; %s: %s", strings.ToLower(table[0][column]), table[i+1][column])
		}
		if len(s.Problems) > 0 {
			c.Failure = &failure{s.Problems[0], strings.Join(s.Problems, "\n")}
			suite.Failures++
		}
		suite.Cases = append(suite.Cases, c)
	}
	if r.Advice != nil {
		suite.Output = r.Advice.String()
	}
	text, err := xml.MarshalIndent(suite, "", "  ")
	if err == nil {
		_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, text)
	}
	return err
}
