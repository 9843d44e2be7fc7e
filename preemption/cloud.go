package preemption

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const (
	gceServer = "http://metadata.google.internal"
	ec2Server = "http://169.254.169.254"

	gceWarning            = 30 * time.Second
	gceMaintenanceWarning = time.Minute
	ec2Warning            = 2 * time.Minute
	ec2Interval           = 5 * time.Second
)

// metadataClient uses no proxy, and outlasts GCE's long poll.
var metadataClient = &http.Client{Transport: &http.Transport{}, Timeout: 90 * time.Second}

// GCE watches a Compute Engine metadata server for preemption, and for maintenance that stops the VM.
func GCE(server string) Source {
	return Source{"GCE", gceWarning, func(ctx context.Context) (Notice, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		type result struct {
			notice Notice
			err    error
		}
		results := make(chan result, 2)
		watch := func(key, value string, warning time.Duration) {
			err := awaitGCE(ctx, server, key, value)
			results <- result{Notice{"GCE " + key, time.Now().Add(warning)}, err}
		}
		go watch("preempted", "TRUE", gceWarning)
		go watch("maintenance-event", "TERMINATE_ON_HOST_MAINTENANCE", gceMaintenanceWarning)
		first := <-results
		if first.err != nil { // one failing key must not hide the other's notice
			select {
			case second := <-results:
				first = second
			case <-time.After(time.Second):
			}
		}
		return first.notice, first.err
	}}
}

// awaitGCE returns once key has the given value. A long poll also returns when it times out.
func awaitGCE(ctx context.Context, server, key, value string) error {
	for query := ""; ; {
		reply, err := fetch(ctx, http.MethodGet, server, "/computeMetadata/v1/instance/"+key+query, "Metadata-Flavor", "Google")
		if err != nil {
			return err
		}
		if reply.body == value {
			return nil
		}
		if query != "" { // paces a server that does not hold the poll
			if err := sleep(ctx, 100*time.Millisecond); err != nil {
				return err
			}
		}
		query = "?wait_for_change=true&timeout_sec=60&last_etag=" + url.QueryEscape(reply.etag)
	}
}

// EC2 polls an instance metadata server (IMDSv2) for a Spot interruption.
func EC2(server string) Source { return ec2(server, ec2Interval) }

func ec2(server string, interval time.Duration) Source {
	return Source{"EC2", ec2Warning - ec2Interval, func(ctx context.Context) (Notice, error) {
		for token := ""; ; {
			if token == "" {
				reply, err := fetch(ctx, http.MethodPut, server, "/latest/api/token", "X-aws-ec2-metadata-token-ttl-seconds", "21600")
				if err != nil {
					return Notice{}, err
				}
				token = reply.body
			}
			reply, err := fetch(ctx, http.MethodGet, server, "/latest/meta-data/spot/instance-action", "X-aws-ec2-metadata-token", token)
			switch {
			case err == nil:
				var action struct{ Time time.Time }
				if json.Unmarshal([]byte(reply.body), &action) != nil || action.Time.IsZero() {
					action.Time = time.Now().Add(ec2Warning - ec2Interval)
				}
				return Notice{"EC2 spot interruption", action.Time}, nil
			case reply.status == http.StatusUnauthorized:
				token = ""
			case reply.status != http.StatusNotFound:
				return Notice{}, err
			}
			if err := sleep(ctx, interval); err != nil {
				return Notice{}, err
			}
		}
	}}
}

type metadataReply struct {
	status     int
	body, etag string
}

// fetch makes one request with one header. Any status but 200 is also an error.
func fetch(ctx context.Context, method, server, path, header, value string) (metadataReply, error) {
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(server, "/")+path, nil)
	if err != nil {
		return metadataReply{}, err
	}
	request.Header.Set(header, value)
	response, err := metadataClient.Do(request)
	if err != nil {
		return metadataReply{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 4096))
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s: %s", method, request.URL, response.Status)
	}
	return metadataReply{response.StatusCode, strings.TrimSpace(string(body)), response.Header.Get("ETag")}, err
}

func isHTTP(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != ""
}
