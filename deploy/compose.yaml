# A fleet of two on one machine, to try out. Every port is on loopback, and no server has a replica.
#
#   export RINGGATE_AUTH__SECRET=$(openssl rand -hex 32) RINGGATE_AUTH__API_KEY=$(openssl rand -hex 32)
#   export MYSQL_PASSWORD=$(openssl rand -hex 16)
#   docker compose -f deploy/compose.yaml up --build
#   curl 127.0.0.1:7700/v1/gateways
name: ringgate

x-image: &image
  build: { context: .., dockerfile: deploy/Containerfile }
  restart: unless-stopped

x-gateway: &gateway
  <<: *image
  stop_grace_period: 60s
  ulimits: { nofile: 1048576, memlock: 268435456 }
  sysctls: { net.core.somaxconn: 65535 }
  depends_on:
    mysql: { condition: service_healthy }
    redis: { condition: service_started }
    etcd: { condition: service_started }

x-settings: &settings
  RINGGATE_AUTH__SECRET: ${RINGGATE_AUTH__SECRET:?see the top of compose.yaml}
  RINGGATE_AUTH__API_KEY: ${RINGGATE_AUTH__API_KEY:?see the top of compose.yaml}
  RINGGATE_STORE__MYSQL: mysql://ringgate:${MYSQL_PASSWORD:?see the top of compose.yaml}@mysql:3306/chat
  RINGGATE_STORE__REDIS: redis://redis:6379
  RINGGATE_CLUSTER__ETCD: http://etcd:2379

services:
  ipconfig:
    <<: *image
    command: ipconfig
    environment: { RINGGATE_CLUSTER__ETCD: "http://etcd:2379" }
    healthcheck: { test: [CMD, curl, --fail, --silent, "http://127.0.0.1:7700/v1/gateways"] }
    ports: ["127.0.0.1:7700:7700"]

  gateway-1:
    <<: *gateway
    environment: { <<: *settings, RINGGATE_CLUSTER__ADVERTISE: "127.0.0.1:7710" }
    ports: ["127.0.0.1:7710:7700", "127.0.0.1:7711:7701"]
    volumes: ["gateway-1:/data"]

  gateway-2:
    <<: *gateway
    environment: { <<: *settings, RINGGATE_CLUSTER__ADVERTISE: "127.0.0.1:7720" }
    ports: ["127.0.0.1:7720:7700", "127.0.0.1:7721:7701"]
    volumes: ["gateway-2:/data"]

  mysql:
    image: mariadb:10.11
    command: --innodb-buffer-pool-size=1G
    environment:
      MARIADB_DATABASE: chat
      MARIADB_USER: ringgate
      MARIADB_PASSWORD: ${MYSQL_PASSWORD:?see the top of compose.yaml}
      MARIADB_RANDOM_ROOT_PASSWORD: "yes"
    healthcheck: { test: [CMD, healthcheck.sh, --connect, --innodb_initialized], interval: 2s, retries: 60 }
    volumes: ["mysql:/var/lib/mysql"]

  redis:
    image: redis:7.0
    command: [redis-server, --save, "", --maxmemory, 512mb, --maxmemory-policy, volatile-ttl]

  etcd:
    image: quay.io/coreos/etcd:v3.4.23
    command:
      - etcd
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --auto-compaction-retention=1h

volumes: { gateway-1: {}, gateway-2: {}, mysql: {} }
