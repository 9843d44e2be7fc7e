package history

// Times divide the seconds since a job's first start.
type Times struct {
	Training float64 `json:"training"`
	// Saves is how long checkpoints held up training.
	Saves float64 `json:"saves"`
	// Failures and Preemptions run from the last step that was kept to the next start.
	Failures    float64 `json:"failures"`
	Preemptions float64 `json:"preemptions"`

	SaveCount       int `json:"save_count"`
	FailureCount    int `json:"failure_count"`
	PreemptionCount int `json:"preemption_count"`
}

func (s *segment) times() (t Times) {
	var began, accounted float64 // the first start, and the latest time that lies in a loss
	cause, idle := "", 0.0
	for i, m := range s.marks {
		switch m.Kind {
		case "checkpoint":
			t.Saves, t.SaveCount = t.Saves+m.Stall, t.SaveCount+1
		case "start":
			step := m.Step
			if i+1 < len(s.marks) && s.marks[i+1].Kind == "restored" { // a script restores after it starts
				step = s.marks[i+1].Step
			}
			if began == 0 {
				began, accounted = m.Time, m.Time
				continue
			}
			if at := s.index(step + 1); at > 0 && s.points[at-1].Time < m.Time {
				accounted = max(accounted, s.points[at-1].Time)
			}
			switch lost := max(0, m.Time-accounted); cause {
			case "done", "cancelled", "stop":
				idle += lost
			case "notice", "preempted":
				t.Preemptions += lost
			case "":
				t.FailureCount++ // it was killed
				fallthrough
			default:
				t.Failures += lost
			}
			cause, accounted = "", m.Time
		case "notice", "preempted":
			if cause != "notice" {
				t.PreemptionCount++
			}
			cause = m.Kind
		case "recovering", "failed":
			t.FailureCount++
			cause = m.Kind
		case "done", "cancelled", "stop":
			if m.Kind != "stop" || cause == "" {
				cause = m.Kind
			}
		}
	}
	if n := len(s.points); n > 0 && began > 0 {
		t.Training = max(0, max(s.points[n-1].Time, accounted)-began-idle-t.Saves-t.Failures-t.Preemptions)
	}
	return t
}
