package dashboard

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/waypost/waypost/coordinator"
	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
)

// scrapePatience is how long a scrape waits for a leader.
const scrapePatience = 3 * time.Second

func (s *Server) metrics() http.Handler {
	own := prometheus.NewRegistry()
	own.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	all := prometheus.Gatherers{own}
	if s.options.Metrics != nil {
		all = append(all, s.options.Metrics)
	} else if s.options.Client != nil {
		own.MustRegister(clusterMetrics{s.options.Client})
	}
	return promhttp.HandlerFor(all, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
}

// clusterMetrics asks the leader at each scrape, so that every node gives the same.
type clusterMetrics struct{ client *coordinator.Client }

// Describe names nothing, which leaves the collector unchecked.
func (clusterMetrics) Describe(chan<- *prometheus.Desc) {}

func (c clusterMetrics) Collect(metrics chan<- prometheus.Metric) {
	gauge := func(name, help string, value float64, labels prometheus.Labels) {
		metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc("waypost_"+name, help, nil, labels), prometheus.GaugeValue, value)
	}
	truth := map[bool]float64{true: 1}
	ctx, cancel := context.WithTimeout(context.Background(), scrapePatience)
	defer cancel()
	cluster, err := c.client.Cluster(ctx)
	gauge("cluster_has_leader", "Whether this node reaches a leader.", truth[err == nil], nil)
	if err != nil {
		return
	}
	gauge("cluster_term", "Raft's term, which each election raises.", float64(cluster.Term), nil)
	gauge("cluster_applied_index", "The last entry of the Raft log that the leader has applied.", float64(cluster.AppliedIndex), nil)
	for _, member := range cluster.Members {
		node := prometheus.Labels{"node": member.Address}
		gauge("cluster_node_reachable", "Whether the leader reaches a node.", truth[member.Reachable], node)
		gauge("cluster_node_leads", "Whether a node is the leader.", truth[member.Leader], node)
	}

	jobs, _ := c.client.Jobs(ctx) // the next scrape will show that the leader has gone
	latest := map[string]*pb.Job{}
	for _, job := range jobs {
		latest[job.Name] = job
	}
	for name, job := range latest {
		run := prometheus.Labels{"run": name}
		gauge("job_state", "1 for the state that a job is in.", 1, prometheus.Labels{"run": name, "state": job.State})
		gauge("job_step", "A job's last completed step.", float64(job.Step), run)
		gauge("job_hosts", "The hosts in a job.", float64(job.HostCount), run)
		gauge("job_generation", "A job's generation, which each recovery or change of hosts raises.", float64(job.Generation), run)
		if job.Loss != nil {
			gauge("job_loss", "A job's last loss.", *job.Loss, run)
		}
		if saved := job.LastCheckpoint; saved != nil {
			gauge("job_checkpoint_step", "The step of a job's last checkpoint.", float64(saved.Step), run)
			gauge("job_checkpoint_timestamp_seconds", "When a job's last checkpoint was made.", float64(saved.Time.GetSeconds()), run)
		}
	}
}
