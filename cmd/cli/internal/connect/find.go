package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/waypost/waypost/coordinator"
	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
)

// Found is a job, and the coordinator that holds it.
type Found struct {
	*pb.Job
	Client  *coordinator.Client
	Address string // what --coordinator takes
}

// Jobs lists the jobs of the coordinator that the flags name or, with none, of this user's embedded
// coordinators on this host. The clients stay open until ctx ends. warn hears of embedded ones that
// do not answer.
func (f *Flags) Jobs(ctx context.Context, warn func(error)) ([]Found, error) {
	if len(f.Addresses) > 0 {
		return f.listJobs(ctx)
	}
	addresses, err := coordinator.LocalAddresses()
	if err != nil {
		return nil, fmt.Errorf("look for jobs on this host: %w", err)
	}
	var all []Found
	for _, address := range addresses {
		found, err := (&Flags{Addresses: []string{address}, Timeout: f.Timeout}).listJobs(ctx)
		if err != nil {
			warn(err)
		}
		all = append(all, found...)
	}
	slices.SortStableFunc(all, func(a, b Found) int { return a.Started.AsTime().Compare(b.Started.AsTime()) })
	return all, nil
}

func (f *Flags) listJobs(ctx context.Context) (found []Found, err error) {
	client, err := f.Client()
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, client.Close)
	jobs, err := client.Jobs(ctx)
	for _, job := range jobs {
		found = append(found, Found{job, client, strings.Join(f.Addresses, ",")})
	}
	return found, err
}

// Job finds the running job of that name, or else the latest that has ended. An empty name matches any.
func (f *Flags) Job(ctx context.Context, name string, warn func(error)) (Found, error) {
	return f.JobAt(ctx, name, "", warn)
}

// JobAt is Job among those that write to output, unless that is empty.
func (f *Flags) JobAt(ctx context.Context, name, output string, warn func(error)) (Found, error) {
	all, err := f.Jobs(ctx, warn)
	if err != nil {
		return Found{}, err
	}
	named := slices.DeleteFunc(slices.Clone(all), func(job Found) bool {
		return cmp.Or(name, job.Name) != job.Name || cmp.Or(output, job.Output) != job.Output
	})
	running := slices.DeleteFunc(slices.Clone(named), func(job Found) bool { return job.End != nil })
	switch {
	case len(running) == 1:
		return running[0], nil
	case len(running) > 1:
		return Found{}, fmt.Errorf("%d jobs match; choose one:%s", len(running), f.choices(running))
	case len(named) > 0:
		return named[len(named)-1], nil
	case len(all) > 0 && output != "":
		return Found{}, fmt.Errorf("no such job writes to %s", output)
	case len(all) > 0:
		return Found{}, fmt.Errorf("no job is named %q; the latest are:%s", name, f.choices(all[max(0, len(all)-10):]))
	case len(f.Addresses) > 0:
		return Found{}, errors.New("the coordinator has no jobs")
	}
	return Found{}, errors.New("no job of yours is running on this host; for one on a cluster, pass --coordinator")
}

func (f *Flags) choices(jobs []Found) string {
	var list strings.Builder
	for _, job := range jobs {
		fmt.Fprintf(&list, "\n  --job %q", job.Name)
		if len(f.Addresses) == 0 {
			fmt.Fprintf(&list, " --coordinator %s", job.Address)
		}
		fmt.Fprintf(&list, "  (%s, writing to %s)", job.State, job.Output)
	}
	return list.String()
}
