# The .deb and the .rpm. `make package` runs nfpm in a tree that `make install` has filled.
name: ringlog
arch: ${GOARCH}
version: ${VERSION}
version_schema: none
section: net
maintainer: Ringlog
# An .rpm must have this field. The value is SPDX's for a licence that is not stated.
license: NOASSERTION
description: |-
  Kafka-compatible broker on io_uring
  One static binary that serves Kafka's clients, alone or in a cluster on
  ZooKeeper, with a command line for any Kafka cluster.
umask: 0o022
contents:
  # No package owns /var/lib/ringlog, so no package manager will ever remove it.
  - {src: etc/ringlog/server.properties, dst: /etc/ringlog/server.properties, type: config|noreplace}
  - {src: usr/bin/ringlog, dst: /usr/bin/ringlog}
  - {src: usr/lib/, dst: /usr/lib, type: tree}
  - {src: usr/share/, dst: /usr/share, type: tree}
scripts:
  postinstall: ../../../systemd/package/postinstall
  preremove: ../../../systemd/package/preremove
  postremove: ../../../systemd/package/postremove
overrides:
  deb:
    depends: [systemd, procps]
    suggests: [zookeeper]
  rpm:
    depends: [systemd, /bin/kill]
