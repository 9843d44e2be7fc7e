package gcstest_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/waypost/waypost/storage"
	"github.com/waypost/waypost/storage/gcstest"
)

// A write whose reply is lost is sent again, refused, and recognised.
func Example() {
	server := gcstest.New() // in a test: gcstest.Start(t)
	defer server.Close()
	if err := os.Setenv(gcstest.HostVariable, server.Host()); err != nil {
		log.Panic(err)
	}
	store, err := storage.Open(context.Background(), server.URL("run"))
	if err != nil {
		log.Panic(err)
	}
	defer store.Close()

	server.Inject(gcstest.FailAt(1, gcstest.LoseReply))
	fmt.Println(store.Put(context.Background(), "file", []byte("once")), server.Count())
	// Output: <nil> 3
}
