# Installing and packaging. The Makefile includes this.

PREFIX ?= /usr/local
SYSCONFDIR ?= $(if $(filter /usr /usr/,$(PREFIX)),/etc,$(PREFIX)/etc)
ARCHES ?= amd64 arm64
DIST ?= dist
NFPM := github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.49.1
STAGE := bin/stage

# These are the shell's variables, so that a path may hold spaces.
install-files: export DESTDIR := $(DESTDIR)
install-files: export PREFIX := $(PREFIX)
install-files: export SYSCONFDIR := $(SYSCONFDIR)
root = "$$DESTDIR$$PREFIX"
settings = "$$DESTDIR$$SYSCONFDIR/ringlog/server.properties"
# fill SOURCE,TARGET installs a file that names the installation's directories.
fill = sed -e "s|@BINDIR@|$$PREFIX/bin|" -e "s|@SYSCONFDIR@|$$SYSCONFDIR|" $(1) | install -Dm644 /dev/stdin $(2)

.PHONY: install install-files manual package test-systemd

install: build manual
	$(MAKE) install-files BINARY=bin/ringlog

# Settings that are already there are kept.
install-files:
	install -Dm755 "$(BINARY)" $(root)/bin/ringlog
	$(call fill,systemd/ringlog.service,$(root)/lib/systemd/system/ringlog.service)
	$(call fill,systemd/tmpfiles.conf,$(root)/lib/tmpfiles.d/ringlog.conf)
	install -Dm644 systemd/sysusers.conf $(root)/lib/sysusers.d/ringlog.conf
	install -Dm644 -t $(root)/share/man/man1 bin/manual/*.1
	install -Dm644 bin/manual/bash $(root)/share/bash-completion/completions/ringlog
	install -Dm644 bin/manual/zsh $(root)/share/zsh/site-functions/_ringlog
	install -Dm644 bin/manual/fish $(root)/share/fish/vendor_completions.d/ringlog.fish
	install -Dm644 -t $(root)/share/doc/ringlog CHANGELOG.md docs/*.md docs/*.svg
	install -Dm644 -t $(root)/share/ringlog daemon/metrics/ringlog-alerts.yml daemon/metrics/ringlog-dashboard.json
	test -e $(settings) || install -Dm644 systemd/server.properties $(settings)

manual:
	rm -rf bin/manual
	CGO_ENABLED=0 go run $(URING) -trimpath ./systemd/manual bin/manual

package: $(ARCHES:%=package-%)

package-%: manual $(STAGE)/nfpm
	rm -rf $(STAGE)/$* && mkdir -p "$(DIST)"
	GOARCH=$* $(BUILD) -o $(STAGE)/ringlog-$* ./daemon/cmd/ringlog
	$(MAKE) install-files BINARY=$(STAGE)/ringlog-$* DESTDIR=$(STAGE)/$* PREFIX=/usr SYSCONFDIR=/etc
	gzip -9n $(STAGE)/$*/usr/share/man/man1/*.1
	tar -czf "$(DIST)/ringlog-$(VERSION)-linux-$*.tar.gz" -C $(STAGE) --owner=root:0 --group=root:0 --sort=name \
		--transform 's,^$*,ringlog-$(VERSION),' $*
	for format in deb rpm; do \
		GOARCH=$* VERSION=$(VERSION) env -C $(STAGE)/$* ../nfpm package --packager $$format \
			--config "$(CURDIR)/systemd/package/nfpm.yaml" --target "$$(realpath "$(DIST)")" || exit; \
	done

$(STAGE)/nfpm:
	GOBIN="$(CURDIR)/$(STAGE)" go install $(NFPM)

# The .deb under a real systemd, in a Debian tree of its own. It needs root and a Debian mirror.
test-systemd:
	$(call install,$(call need,/usr/sbin/debootstrap,debootstrap))
	for version in 0.0.1 0.0.2; do \
		$(MAKE) package ARCHES=$$(go env GOARCH) DIST=$(STAGE)/guest VERSION=$$version || exit; \
	done
	cp systemd/package/check $(STAGE)/guest
	$(SUDO) systemd/package/boot $(STAGE)/guest ./check
