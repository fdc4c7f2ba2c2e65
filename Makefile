# giouring links only with this flag, so the code that uses it has a build tag.
URING := -tags uring -ldflags=-checklinkname=0
# A tag such as v1.2.3 names a release. Other commits sort by their time, before 0.1.0.
VERSION ?= $(patsubst v%,%,$(shell git describe --exact-match --match 'v[0-9]*' 2>/dev/null || \
	TZ=UTC git log -1 --format=0.1.0~%cd --date=format-local:%Y%m%d%H%M%S 2>/dev/null || echo 0.1.0~0))
BUILD = CGO_ENABLED=0 go build -tags uring -trimpath -buildvcs=auto \
	-ldflags='-checklinkname=0 -X ringlog/daemon/cli.version=$(VERSION)'
GOLANGCI_LINT := go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.16.0
INTEROP_FILES = $(shell grep -l '^//go:build.*interop' daemon/e2e/*_test.go)
INTEROP_TESTS = $(shell grep -ho '^func Test\w*' /dev/null $(INTEROP_FILES) | cut -d' ' -f2 | paste -sd'|')

# need COMMAND-OR-FILE,PACKAGE names the Debian package if the thing is missing.
need = $(if $(or $(wildcard $(1)),$(shell command -v $(1))),,$(2))
TEST_PACKAGES = $(call need,gcc,gcc libc6-dev) $(call need,kcat,kcat) $(call need,openssl,openssl) $(call need,systemd-analyze,systemd) \
	$(call need,/usr/share/java/zookeeper.jar,zookeeper)
TORTURE_PACKAGES = $(call need,ip,iproute2) $(call need,nsenter,util-linux) \
	$(call need,/sbin/mkfs.ext4,e2fsprogs) $(call need,/sbin/mkfs.xfs,xfsprogs)
SUDO = $(if $(filter 0,$(shell id -u)),,sudo)
install = $(if $(strip $(1)),$(SUDO) apt-get update -q && \
	$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends $(1))

.PHONY: build run cluster test interop ecosystem fuzz soak memory-cap torture lint bench packages clean

build:
	$(BUILD) -o bin/ringlog ./daemon/cmd/ringlog

# One broker on localhost:9092.
run: build
	bin/ringlog serve $(ARGS)

# ZooKeeper and three brokers on localhost:9092-9094, until Ctrl-C.
cluster: build packages
	go build -o bin/ringlog-cluster ./perf/rig/cluster
	bin/ringlog-cluster $(ARGS)

# Everything that needs only Go and Debian packages, on io_uring.
test: packages
	go test $(URING) -race -timeout 20m $(ARGS) ./...

# Kafka's own brokers and tools, and the Java, Python and Node clients.
interop: packages bin/promtool
	go test $(URING) -tags uring,interop -race -timeout 40m -run '^($(INTEROP_TESTS))$$' $(ARGS) ./daemon/e2e

# Kafka Connect, MirrorMaker 2 and Spark.
ecosystem: packages
	go test $(URING) -tags uring,interop,ecosystem -timeout 40m -run '^TestEcosystem' $(ARGS) ./daemon/e2e

# Every fuzzer in turn, for FUZZTIME each. Unbounded, shrinking new inputs takes most of it.
FUZZTIME ?= 10m
fuzz:
	grep -ro --include='*_test.go' '^func Fuzz\w*' . | while IFS=' ' read -r file name; do \
		go test -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 200x $(ARGS) "$$(dirname "$$file")" || exit; done

# Thirty minutes of churn, under which memory, descriptors and goroutines must stay flat.
soak: packages
	go test $(URING) -tags uring,soak -timeout 0 -v -run '^TestSoak$$' ./daemon/e2e $(ARGS)

# A real cluster under seeded faults, in namespaces of its own. Needs root.
torture: build packages
	$(call install,$(TORTURE_PACKAGES))
	go test $(URING) -tags uring,torture -trimpath -count=1 -timeout 4h -v ./daemon/torture -binary '$(CURDIR)/bin/ringlog' $(ARGS)

# Ten thousand connections against a broker in a 512 MiB cgroup. It needs root.
memory-cap: packages
	go test $(URING) -tags uring,soak -timeout 20m -v -run '^TestMemoryCap$$' ./daemon/e2e $(ARGS)

lint: packages
	go vet ./...
	go vet -tags uring,interop,ecosystem,soak,torture ./...
	$(GOLANGCI_LINT) run --build-tags interop ./...
	$(GOLANGCI_LINT) run --build-tags uring,interop,ecosystem,soak,torture ./...
	$(MAKE) -C daemon/e2e/clients lint

bench: build packages
	$(call install,$(call need,/sbin/mkfs.xfs,xfsprogs))
	go run $(URING) ./perf/bench $(ARGS)

packages:
	$(call install,$(TEST_PACKAGES))

# Before Debian 13 it is part of prometheus, and installing that would start a server.
bin/promtool:
	$(SUDO) apt-get update -q
	mkdir -p bin && cd bin && apt-get download $$(apt-cache pkgnames promtool | grep . || echo prometheus)
	cd bin && dpkg-deb --fsys-tarfile prom*.deb | tar x --strip-components=3 ./usr/bin/promtool && rm prom*.deb

clean:
	rm -rf bin dist
	$(MAKE) -C daemon/e2e/clients clean

include systemd/package/package.mk
