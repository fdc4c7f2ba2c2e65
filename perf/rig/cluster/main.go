// Command cluster runs ZooKeeper and three Ringlog brokers on loopback until it
// is interrupted. It is what `make cluster` starts.
// Its main goroutine owns those processes.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"ringlog/perf/rig"
)

const brokerCount = 3

var (
	dir           = flag.String("dir", "ringlog-cluster", "where settings, output and data are kept")
	binary        = flag.String("binary", "bin/ringlog", "the ringlog executable")
	firstPort     = flag.Int("port", 9092, "the first broker's port; the others follow it")
	zooKeeperPort = flag.Int("zookeeper-port", 2181, "ZooKeeper's port")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "cluster:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	start := func(p *rig.Process, addr string) error {
		if err := p.Start(); err != nil {
			return err
		}
		fmt.Printf("%-16s  %s  pid %-7d  %s\n", p.Name, addr, p.PID(), p.OutputPath)
		return nil
	}

	zk, err := rig.NewZooKeeper(rig.Options{
		Dir: filepath.Join(*dir, "zookeeper"), Port: *zooKeeperPort, Settings: map[string]string{"forceSync": "yes"},
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, zk.Stop()) }()
	if err := start(zk.Process, zk.Addr); err != nil {
		return err
	}

	for id := range brokerCount {
		var b *rig.Broker
		b, err = rig.NewRinglog(rig.Options{
			ID: int32(id), Dir: filepath.Join(*dir, fmt.Sprint("broker-", id)), Port: *firstPort + id,
			ZooKeeper: zk.Addr, Binary: *binary,
		})
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, b.Stop()) }()
		if err := start(b.Process, b.Addr); err != nil {
			return err
		}
	}
	fmt.Println("Ctrl-C stops them all.")
	<-interrupted.Done()
	return nil
}
