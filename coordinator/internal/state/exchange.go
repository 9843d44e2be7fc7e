package state

import (
	"bytes"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/statepb"
)

// parties counts a pattern's writers and readers. Both are the first so many members.
func (j job) parties(pattern pb.Pattern) (writers, readers int32) {
	all := int32(len(j.Generation.Members))
	switch pattern {
	case pb.Pattern_PATTERN_GATHER:
		return all, 1
	case pb.Pattern_PATTERN_BROADCAST:
		return 1, all
	}
	return all, all
}

func (j job) findExchange(key string) *statepb.Exchange {
	for _, exchange := range slices.Backward(j.Exchanges) {
		if exchange.Key == key {
			return exchange
		}
	}
	return nil
}

// openExchange returns nil for a key that was dropped, so that a late repeat does not bring it back.
func (j job) openExchange(key string) *statepb.Exchange {
	exchange := j.findExchange(key)
	if exchange == nil && !slices.Contains(j.DroppedKeys, key) {
		if len(j.Exchanges) == maxExchanges {
			j.drop(j.Exchanges[0]) // some reader has abandoned it
		}
		exchange = &statepb.Exchange{Key: key}
		j.Exchanges = append(j.Exchanges, exchange)
	}
	return exchange
}

func (j job) put(member int32, put *pb.ReportRequest_Put) error {
	exchange := j.openExchange(put.Key)
	if exchange == nil {
		return nil
	}
	if err := samePattern(exchange, put.Pattern); err != nil {
		return err
	}
	writers, _ := j.parties(put.Pattern)
	if earlier, ok := exchange.Values[member]; ok || member >= writers {
		return require(ok && bytes.Equal(earlier, put.Value), "host %d may not write key %q, or has already written another value", member, put.Key)
	}
	if j.ExchangeBytes+int64(len(put.Value)) > maxExchangeBytes {
		return status.Errorf(codes.ResourceExhausted, "the job's unread values would pass the limit of %d MiB", maxExchangeBytes>>20)
	}
	if exchange.Values == nil {
		exchange.Values = map[int32][]byte{}
	}
	exchange.Pattern, exchange.Values[member] = put.Pattern, put.Value
	j.ExchangeBytes += int64(len(put.Value))
	if len(exchange.Values) == int(writers) {
		j.m.changed = append(j.m.changed, Topic{j.Id, put.Key})
	}
	j.dropIfRead(exchange)
	return nil
}

func (j job) release(member int32, key string) {
	if exchange := j.openExchange(key); exchange != nil {
		if exchange.Released == nil {
			exchange.Released = map[int32]bool{}
		}
		exchange.Released[member] = true
		j.dropIfRead(exchange)
	}
}

func (j job) dropIfRead(exchange *statepb.Exchange) {
	if _, readers := j.parties(exchange.Pattern); exchange.Released[0] && len(exchange.Released) >= int(readers) {
		j.drop(exchange)
	}
}

func (j job) drop(exchange *statepb.Exchange) {
	for _, value := range exchange.Values {
		j.ExchangeBytes -= int64(len(value))
	}
	j.Exchanges = slices.DeleteFunc(j.Exchanges, func(e *statepb.Exchange) bool { return e == exchange })
	j.DroppedKeys = appendLatest(j.DroppedKeys, exchange.Key, maxExchanges)
}

func samePattern(exchange *statepb.Exchange, pattern pb.Pattern) error {
	return require(len(exchange.GetValues()) == 0 || exchange.Pattern == pattern,
		"key %q is used for both %v and %v", exchange.GetKey(), exchange.GetPattern(), pattern)
}

// Collect returns an exchange's values, or the members whose values are missing.
func (m *Machine) Collect(request *pb.CollectRequest) (*pb.CollectResponse, error) {
	j, host := m.session(request.Session)
	if host == nil {
		return nil, errGone
	}
	if err := j.fence(host, request.Generation); err != nil {
		return nil, err
	}
	exchange := j.findExchange(request.Key)
	if exchange == nil && slices.Contains(j.DroppedKeys, request.Key) {
		return nil, status.Errorf(codes.InvalidArgument, "key %q was used before in this generation", request.Key)
	}
	if err := validatePattern(request.Pattern); err != nil {
		return nil, err
	}
	if err := samePattern(exchange, request.Pattern); err != nil {
		return nil, err
	}
	response := &pb.CollectResponse{}
	writers, _ := j.parties(request.Pattern)
	complete := len(exchange.GetValues()) == int(writers)
	for member := range writers {
		if value, ok := exchange.GetValues()[member]; !ok {
			response.Missing = append(response.Missing, member)
		} else if complete {
			response.Values = append(response.Values, value)
		}
	}
	return response, nil
}
