# A fleet of three on Kubernetes, behind one load balancer. docs/kubernetes.md says what to make first.
apiVersion: v1
kind: ConfigMap
metadata: { name: ringgate }
data:
  ringgate.toml: |
    # The image sets listen, admin and data_dir.
    # Keep these two in step with the container's resources.
    workers = 2
    max_connections = 200000

    [auth]
    secret_file = "/etc/ringgate/secrets/auth-secret"
    extra_secrets_file = "/etc/ringgate/secrets/auth-extra-secrets"
    api_key_file = "/etc/ringgate/secrets/api-key"
    extra_api_keys_file = "/etc/ringgate/secrets/extra-api-keys"

    [hooks]
    secret_file = "/etc/ringgate/secrets/hooks-secret"
    extra_secrets_file = "/etc/ringgate/secrets/hooks-extra-secrets"

    [store]
    mysql_file = "/etc/ringgate/secrets/mysql-url"
    redis_file = "/etc/ringgate/secrets/redis-url"

    [tls]
    cert = "/etc/ringgate/tls/tls.crt"
    key = "/etc/ringgate/tls/tls.key"

    [metrics]
    listen = "0.0.0.0:7702"

    [log]
    format = "json"
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: ringgate }
spec:
  serviceName: ringgate-pods
  replicas: 3
  # The gateways need no order to start. An update still takes one at a time.
  podManagementPolicy: Parallel
  # This gives the clients of one gateway time to log in elsewhere before the next is stopped.
  minReadySeconds: 30
  selector:
    matchLabels: { app: ringgate }
  template:
    metadata:
      labels: { app: ringgate }
    spec:
      # The pause before the signal, drain.duration and the last cursors take 50 s at most.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 770
        fsGroup: 770
        # This profile forbids io_uring, so the gateway runs on epoll.
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: ringgate }
      containers:
        - name: ringgate
          # Build it from deploy/Containerfile, and name your registry here.
          image: ringgate:0.1.0
          env:
            - { name: RINGGATE_CONFIG, value: /etc/ringgate/config/ringgate.toml }
          ports:
            - { name: clients, containerPort: 7700 }
            - { name: admin, containerPort: 7701 }
            - { name: metrics, containerPort: 7702 }
          resources:
            # The memory covers the kernel's share of the connections, and limits.buffered.
            requests: { cpu: "2", memory: 3Gi }
            limits: { memory: 3Gi }
          # A start that migrates the store may take minutes.
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            failureThreshold: 900
          # Liveness leaves the store out, since a restart would drop every client and mend nothing.
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            # The load balancer stops sending new clients meanwhile, so none is refused.
            preStop:
              exec: { command: [sleep, "5"] }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          # No mount has a subPath, since a file under one is never updated.
          volumeMounts:
            - { name: config, mountPath: /etc/ringgate/config, readOnly: true }
            - { name: secrets, mountPath: /etc/ringgate/secrets, readOnly: true }
            - { name: tls, mountPath: /etc/ringgate/tls, readOnly: true }
            - { name: data, mountPath: /data }
      volumes:
        - name: config
          configMap: { name: ringgate }
        - name: secrets
          secret: { secretName: ringgate }
        - name: tls
          secret: { secretName: ringgate-tls }
  # The folder has the gateway's worker number, and what lets it notice a database that has gone back in time.
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 1Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: ringgate }
spec:
  maxUnavailable: 1
  # While MySQL is away no gateway is ready, and that must not keep a node from being drained.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app: ringgate }
---
apiVersion: v1
kind: Service
metadata: { name: ringgate }
spec:
  type: LoadBalancer
  # This keeps the clients' addresses, which limits and logs go by.
  externalTrafficPolicy: Local
  selector: { app: ringgate }
  ports:
    - { name: clients, port: 443, targetPort: clients }
---
apiVersion: v1
kind: Service
metadata: { name: ringgate-api }
spec:
  selector: { app: ringgate }
  ports:
    - { name: admin, port: 7701, targetPort: admin }
---
# Each gateway by its own name, for Prometheus. One that is not ready has to be scraped too.
apiVersion: v1
kind: Service
metadata: { name: ringgate-pods }
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: ringgate }
  ports:
    - { name: metrics, port: 7702, targetPort: metrics }
