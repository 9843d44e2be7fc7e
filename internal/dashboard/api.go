package dashboard

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/waypost/waypost/coordinator"
	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/internal/inquiry"
	"github.com/waypost/waypost/storage"
)

const (
	patience = 30 * time.Second
	// chartPatience is shorter, so that the page still shows a job whose first host is silent.
	chartPatience = 5 * time.Second
	outputsKept   = 8
)

// api serves what a function returns as JSON. The parameter "job" is a name, and "q" is an
// inquiry.Request.
func api(answer func(*http.Request) (any, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeoutCause(r.Context(), patience, fmt.Errorf("no answer within %v", patience))
		defer cancel()
		value, err := answer(r.WithContext(ctx))
		var encoded []byte
		if err == nil {
			encoded, err = json.Marshal(value)
		}
		switch {
		case errors.Is(err, coordinator.ErrNotFound):
			http.Error(w, err.Error(), http.StatusNotFound)
		case err != nil:
			http.Error(w, err.Error(), http.StatusUnprocessableEntity)
		default:
			w.Header().Set("Content-Type", "application/json")
			_, _ = w.Write(encoded) // the page may have been closed
		}
	})
}

func plain(message proto.Message) json.RawMessage {
	encoded, _ := protojson.MarshalOptions{UseProtoNames: true}.Marshal(message) // it came as valid protobuf
	return encoded
}

func (s *Server) overview(r *http.Request) (any, error) {
	reply := map[string]any{"steering": maySteer(r)}
	if s.options.Client == nil || s.options.Job != "" {
		job, err := s.find(r)
		reply["only"] = job.GetName()
		return reply, err
	}
	jobs, err := s.options.Client.Jobs(r.Context())
	if err != nil {
		return nil, err
	}
	cluster, err := s.options.Client.Cluster(r.Context())
	reply["jobs"], reply["cluster"] = plain(&pb.ListJobsResponse{Jobs: jobs}), plain(cluster)
	return reply, err
}

// find returns the job that a request is about. A server for one job shows no other.
func (s *Server) find(r *http.Request) (*pb.Job, error) {
	if s.options.Client == nil {
		_, name := storage.Split(s.options.Out)
		return &pb.Job{Name: cmp.Or(name, s.options.Out), Output: s.options.Out}, nil
	}
	return s.options.Client.Job(r.Context(), cmp.Or(s.options.Job, r.FormValue("job")))
}

func (s *Server) job(r *http.Request) (any, error) {
	defer s.polled.Store(time.Now().UnixNano())
	job, err := s.find(r)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(r.Context(), chartPatience, fmt.Errorf("no answer within %v", chartPatience))
	defer cancel()
	reply := map[string]any{"job": plain(job)}
	if reply["history"], err = s.ask(ctx, job, inquiry.History, r.FormValue("q")); err != nil {
		reply["history"], reply["problem"] = nil, err.Error()
	}
	return reply, nil
}

func (s *Server) relay(topic string) func(*http.Request) (any, error) {
	return func(r *http.Request) (any, error) {
		job, err := s.find(r)
		if err != nil {
			return nil, err
		}
		return s.ask(r.Context(), job, topic, r.FormValue("q"))
	}
}

// ask puts a question to the job's first host, which can reach its output. With no host left,
// the output is read from here.
func (s *Server) ask(ctx context.Context, job *pb.Job, topic, body string) (any, error) {
	var request inquiry.Request
	body = cmp.Or(body, "{}")
	if err := json.Unmarshal([]byte(body), &request); err != nil {
		return nil, fmt.Errorf("the parameter q: %w", err)
	}
	if job.HostCount > 0 {
		replies, err := s.options.Client.Ask(ctx, job.Name, coordinator.Question{Topic: topic, Body: []byte(body)})
		if err == nil {
			return json.RawMessage(replies[0]), nil
		} else if !errors.Is(err, coordinator.ErrNotFound) {
			return nil, err
		}
	}
	return s.output(job.Output).Answer(ctx, topic, request)
}

func (s *Server) output(url string) *inquiry.Output {
	s.mu.Lock()
	defer s.mu.Unlock()
	output := &inquiry.Output{URL: url}
	if i := slices.IndexFunc(s.outputs, func(o *inquiry.Output) bool { return o.URL == url }); i >= 0 {
		output = s.outputs[i]
		s.outputs = slices.Delete(s.outputs, i, i+1)
	} else if len(s.outputs) == outputsKept {
		time.AfterFunc(patience, s.outputs[0].Close) // a request may still be using it
		s.outputs = slices.Delete(s.outputs, 0, 1)
	}
	s.outputs = append(s.outputs, output)
	return output
}

func (s *Server) steer(action coordinator.Action) func(*http.Request) (any, error) {
	return func(r *http.Request) (any, error) {
		if s.options.Client == nil {
			return nil, errors.New("this page shows an output; to steer a running job, use `waypost ui --job NAME`")
		}
		_, err := s.options.Client.Steer(r.Context(), cmp.Or(s.options.Job, r.FormValue("job")), action)
		return struct{}{}, err
	}
}
