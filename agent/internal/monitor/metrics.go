package monitor

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/waypost/waypost/agent/event"
)

// metrics are one host's. Their label is not "job", which Prometheus sets itself.
type metrics struct {
	registry *prometheus.Registry

	step, loss, gradNorm, validationLoss, steppedAt, savedStep, savedAt   prometheus.Gauge
	steps, skipped, tokens, savedBytes, stalled, notices, failures, warns prometheus.Counter
	stepSeconds, saveSeconds                                              prometheus.Histogram
}

func newMetrics(m *Monitor) *metrics {
	registry := prometheus.NewRegistry()
	labelled := prometheus.WrapRegistererWithPrefix("waypost_", prometheus.WrapRegistererWith(prometheus.Labels{"run": m.Job}, registry))
	labelled.MustRegister(paces{m})
	with := promauto.With(labelled)
	gauge := func(name, help string) prometheus.Gauge {
		return with.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	counter := func(name, help string) prometheus.Counter {
		return with.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	histogram := func(name, help string) prometheus.Histogram {
		return with.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.001, 3, 13)})
	}
	all := &metrics{
		registry:       registry,
		step:           gauge("step", "The last completed step."),
		loss:           gauge("loss", "The last step's loss."),
		gradNorm:       gauge("grad_norm", "The last step's gradient norm, before clipping."),
		validationLoss: gauge("validation_loss", "The last validation loss."),
		steppedAt:      gauge("last_step_timestamp_seconds", "When the last step was completed, or the workers last started."),
		savedStep:      gauge("checkpoint_step", "The step of the last checkpoint that this run committed."),
		savedAt:        gauge("last_checkpoint_timestamp_seconds", "When the last checkpoint was committed, or this run started."),
		steps:          counter("steps_total", "Steps completed, those done again included."),
		skipped:        counter("skipped_steps_total", "Steps skipped for a loss or gradient that was not finite."),
		tokens:         counter("tokens_total", "Tokens trained on, by all hosts together."),
		savedBytes:     counter("checkpoint_bytes_total", "The size of the checkpoints committed."),
		stalled:        counter("checkpoint_stall_seconds_total", "Time for which saves held up training."),
		notices:        counter("preemption_notices_total", "Preemption notices to any host of the job."),
		failures:       counter("recoveries_total", "Failures that the job carried on from."),
		warns:          counter("warnings_total", "Warnings, failed periodic saves among them."),
		stepSeconds:    histogram("step_duration_seconds", "The time that a step takes."),
		saveSeconds:    histogram("checkpoint_duration_seconds", "The time from a snapshot to its commit."),
	}
	all.savedAt.SetToCurrentTime()
	return all
}

func (m *metrics) observe(e event.Event) {
	if m == nil {
		return
	}
	switch e := e.(type) {
	case event.Start:
		m.step.Set(float64(e.Step))
		m.steppedAt.SetToCurrentTime()
	case event.Step:
		m.step.Set(float64(e.Step))
		m.loss.Set(float64(e.Loss))
		m.gradNorm.Set(float64(e.GradNorm))
		m.steppedAt.SetToCurrentTime()
		m.steps.Inc()
		m.tokens.Add(float64(max(0, e.Tokens)))
		m.stepSeconds.Observe(e.Seconds)
		if e.Skipped {
			m.skipped.Inc()
		}
	case event.Validation:
		m.validationLoss.Set(float64(e.Loss))
	case event.Checkpoint:
		m.savedStep.Set(float64(e.Step))
		m.savedAt.SetToCurrentTime()
		m.savedBytes.Add(float64(max(0, e.Bytes)))
		m.stalled.Add(max(0, e.StallSeconds))
		m.saveSeconds.Observe(e.Seconds)
	case event.Notice:
		m.notices.Inc()
	case event.Recovering:
		m.failures.Inc()
	case event.Warning:
		m.warns.Inc()
	}
}

// paces gives the ranks' paces, on the first host only.
type paces struct{ *Monitor }

var paceDescription = prometheus.NewDesc("rank_sample_seconds", "A rank's time of computing for one sample; 0 if it is idle.", []string{"rank"}, nil)

func (paces) Describe(descriptions chan<- *prometheus.Desc) { descriptions <- paceDescription }

func (p paces) Collect(metrics chan<- prometheus.Metric) {
	p.mu.Lock()
	subject, first := p.subject, p.first
	p.mu.Unlock()
	if subject != nil && first {
		for rank, pace := range subject.Pace() {
			metrics <- prometheus.MustNewConstMetric(paceDescription, prometheus.GaugeValue, float64(pace)/1e9, strconv.Itoa(rank))
		}
	}
}
