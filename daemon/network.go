package daemon

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"ringlog/daemon/api"
	"ringlog/daemon/cluster"
	"ringlog/daemon/cluster/metadata"
	"ringlog/daemon/cluster/znode"
	"ringlog/daemon/config"
	"ringlog/daemon/server"
)

// checkPorts finds a taken port before anything is written. It does not keep the
// ports: while logs recover, refusing tells peers more than silence would.
func (b *Broker) checkPorts(context.Context) error {
	defer b.closeListeners()
	return b.listen()
}

func (b *Broker) listen() error {
	network := b.config.Network
	for _, l := range network.Listeners {
		bound, err := server.Listen(l.Name, l.Address())
		if err != nil {
			return err
		}
		own := network.Security[l.Name]
		bound.Protocol, bound.MaxConnections, bound.MaxConnectionRate = own.Protocol, own.MaxConnections, own.MaxConnectionRate
		bound.Reserved = l.Name == network.InterBrokerListener && len(network.Listeners) > 1
		if current := b.credentials[l.Name]; current != nil {
			bound.Credentials = current.Load
		}
		b.listeners = append(b.listeners, bound)
	}
	return nil
}

func (b *Broker) closeListeners() {
	for _, l := range b.listeners {
		l.Close()
	}
	b.listeners = nil
}

func (b *Broker) startServer(ctx context.Context) error {
	network := b.config.Network
	byIP, err := resolveLimits(ctx, network.MaxConnectionsByHost)
	if err != nil {
		return err
	}
	err = b.listen()
	var running *server.Server
	if err == nil {
		running, err = server.Start(b.loops.Loops, b.listeners, api.New(&b.parts, b.loops.Loops), server.Options{
			MaxOverheadBytes: int(b.memory / overheadDivisor), MaxKernelUnsentBytes: int(b.memory / unsentDivisor),
			MaxRequestBytes: network.MaxRequestBytes, MaxBufferedBytes: network.MaxBufferedBytes,
			MaxConnections: network.MaxConnections, MaxConnectionRate: network.MaxConnectionRate,
			MaxConnectionsPerIP: cmp.Or(network.MaxConnectionsPerIP, -1), MaxConnectionsByIP: byIP,
			IdleTimeout: network.MaxIdle, LoginTimeout: network.LoginTimeout, Congested: b.logs.Congested, Logger: b.logger,
		})
	}
	if err != nil {
		b.closeListeners()
		return err
	}
	b.server = running
	b.onStopWithin(drainTimeout, running.Close)
	return nil
}

func resolveLimits(ctx context.Context, byHost map[string]int) (map[netip.Addr]int, error) {
	byIP := map[netip.Addr]int{}
	for host, limit := range byHost {
		ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		if err != nil {
			return nil, fmt.Errorf("max.connections.per.ip.overrides: %w", err)
		}
		for _, ip := range ips {
			byIP[ip.Unmap()] = limit
		}
	}
	return byIP, nil
}

// advertised gives each listener on port 0 the port that it got.
func (b *Broker) advertised() []config.Listener {
	advertised := slices.Clone(b.config.Network.Advertised)
	for i, l := range advertised {
		if l.Port == 0 {
			advertised[i].Port = int32(b.listeners[i].Address.Port())
		}
	}
	return advertised
}

func (b *Broker) join(ctx context.Context) error {
	self := cluster.Identity{ID: b.config.ID, Rack: b.config.Rack, InterBrokerListener: b.config.Network.InterBrokerListener, Dialer: b.dialer()}
	for _, l := range b.advertised() {
		self.Endpoints = append(self.Endpoints, metadata.Endpoint{Listener: l.Name, Host: l.Host, Port: l.Port, Protocol: string(b.config.Network.Security[l.Name].Protocol)})
	}
	for _, dir := range b.logs.Dirs() {
		if dir.ID != [16]byte{} {
			self.Directories = append(self.Directories, znode.IDText(dir.ID))
		}
	}
	b.onStopWithin(handOverTimeout, b.parts.Cluster.Leave)
	return b.parts.Cluster.Join(ctx, self, b.parts.Replicas)
}
