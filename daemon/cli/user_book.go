package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/auth/sasl"
	"ringlog/daemon/cluster"
	"ringlog/daemon/config"
	"ringlog/daemon/store"
	"ringlog/protocol"
)

// A userBook is where users are kept.
type userBook interface {
	describe() ([]kmsg.DescribeUserSCRAMCredentialsResponseResult, error)
	// alter makes a change to one user.
	alter(*kmsg.AlterUserSCRAMCredentialsRequest) error
	// spread hastens the news of a change to the brokers.
	spread(user string)
}

// withUsers makes cmd work through the brokers or, with --server-config, on their store.
func withUsers(cmd *cobra.Command, run func(book userBook, args []string) error) *cobra.Command {
	throughBrokers := administer(cmd, func(s *session, args []string) error { return run(brokerBook{s}, args) }).RunE
	path := cmd.Flags().String("server-config", "", "go straight to the metadata of the broker with this properties `FILE`, as before its first start")
	cmd.MarkFlagsMutuallyExclusive("server-config", "brokers")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *path == "" {
			return throughBrokers(cmd, args)
		}
		cfg, _, err := config.Load(*path, nil)
		if err != nil {
			return err
		}
		if err := checkMayCreateStore(cfg); err != nil {
			return err
		}
		c, err := cluster.Open(cmd.Context(), cfg, slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelWarn})))
		if errors.Is(err, store.ErrLocked) {
			return errors.New("the broker is running, and has no ZooKeeper; leave out --server-config to go through it")
		}
		if err != nil {
			return err
		}
		err = run(storeBook{cmd, c}, args)
		if errClose := c.Close(); err == nil {
			return errClose
		}
		return err
	}
	return cmd
}

type brokerBook struct{ *session }

func (b brokerBook) describe() ([]kmsg.DescribeUserSCRAMCredentialsResponseResult, error) {
	response, err := new(kmsg.DescribeUserSCRAMCredentialsRequest).RequestWith(b.ctx, b.client)
	if err != nil {
		return nil, err
	}
	return response.Results, explain("listing users", kerr.ErrorForCode(response.ErrorCode), textOf(response.ErrorMessage))
}

func (b brokerBook) alter(r *kmsg.AlterUserSCRAMCredentialsRequest) error {
	response, err := r.RequestWith(b.ctx, b.client)
	if err != nil {
		return err
	}
	for _, result := range response.Results {
		err = errors.Join(err, explain(fmt.Sprintf("user %q", result.User), kerr.ErrorForCode(result.ErrorCode), textOf(result.ErrorMessage)))
	}
	return err
}

// spread relies on a Ringlog broker catching up before it describes a user. The
// change is already safe, so a broker that does not answer is left to hear of it later.
func (b brokerBook) spread(user string) {
	ctx, cancel := context.WithTimeout(b.ctx, contactTimeout(b.cmd))
	defer cancel()
	var asking sync.WaitGroup
	for _, broker := range b.client.DiscoveredBrokers() {
		asking.Go(func() {
			_, _ = broker.Request(ctx, &kmsg.DescribeUserSCRAMCredentialsRequest{Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{{Name: user}}})
		})
	}
	asking.Wait()
}

func textOf(message *string) string { return *cmp.Or(message, new(string)) }

type storeBook struct {
	cmd     *cobra.Command
	cluster *cluster.Cluster
}

func (b storeBook) describe() (users []kmsg.DescribeUserSCRAMCredentialsResponseResult, _ error) {
	for _, name := range b.cluster.Users() {
		users = append(users, kmsg.DescribeUserSCRAMCredentialsResponseResult{
			User: name, CredentialInfos: sasl.Describe(b.cluster.Overrides(cluster.UserEntity(name))),
		})
	}
	return users, nil
}

func (b storeBook) alter(r *kmsg.AlterUserSCRAMCredentialsRequest) error {
	change := sasl.Changes(r)[0]
	err := change.Check()
	if err == nil {
		err = b.cluster.AlterSettings(b.cmd.Context(), cluster.UserEntity(change.User), change.Apply)
	}
	return explain(fmt.Sprintf("user %q", change.User), err, textOf(protocol.Message(err)))
}

func (storeBook) spread(string) {}
