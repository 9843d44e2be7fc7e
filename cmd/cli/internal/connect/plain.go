package connect

import (
	"math"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// Plain turns a reply into values for JSON in the style of the other commands. Unlike protobuf's own
// JSON it has integers as numbers, durations as seconds, enums as single words, and null for NaN.
func Plain(message proto.Message) map[string]any {
	m, object := message.ProtoReflect(), map[string]any{}
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		switch name, value := string(field.Name()), m.Get(field); {
		case field.IsList():
			list := make([]any, value.List().Len())
			for j := range list {
				list[j] = plainValue(field, value.List().Get(j))
			}
			object[name] = list
		case m.Has(field) || !field.HasPresence():
			object[name] = plainValue(field, value)
		}
	}
	return object
}

func plainValue(field protoreflect.FieldDescriptor, value protoreflect.Value) any {
	switch v := value.Interface().(type) {
	case protoreflect.Message:
		switch message := v.Interface().(type) {
		case *timestamppb.Timestamp:
			return message.AsTime()
		case *durationpb.Duration:
			return message.AsDuration().Seconds()
		default:
			return Plain(message)
		}
	case protoreflect.EnumNumber:
		if known := field.Enum().Values().ByNumber(v); known != nil {
			_, word, _ := strings.Cut(string(known.Name()), "_")
			return strings.ToLower(word)
		}
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return nil
		}
	}
	return value.Interface()
}
