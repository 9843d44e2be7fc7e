package server_test

import (
	"context"
	"fmt"
	"log"

	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/coordinator/server"
)

func ExampleEmbed() {
	embedded, err := server.Embed(server.EmbedOptions{})
	if err != nil {
		log.Fatal(err)
	}
	defer embedded.Close()

	client, err := coordinator.New(coordinator.Options{Addresses: []string{embedded.LocalAddress()}})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	jobs, err := client.Jobs(context.Background())
	fmt.Println(len(jobs), "jobs, error", err)
	// Output: 0 jobs, error <nil>
}
