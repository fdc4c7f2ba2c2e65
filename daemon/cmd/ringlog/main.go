// Command ringlog runs a Kafka-compatible broker, and manages any Kafka cluster.
// It only hands the process to package cli, on the main goroutine.
package main

import (
	"context"
	"os"

	"ringlog/daemon/cli"
)

func main() {
	os.Exit(cli.Run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
