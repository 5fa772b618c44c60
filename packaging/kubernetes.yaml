# One poller with its state on a volume. Put in your image and your source, and create the secret:
#
#   kubectl create secret generic poller --from-literal=ADMIN_TOKEN=… --from-literal=METRICS_TOKEN=…
#   kubectl apply --filename kubernetes.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: poller
data:
  poller.toml: |
    [state]
    url = "/var/lib/poller/poller.db"

    [admin]
    listen = "0.0.0.0:9464"
    # Add the names under which others reach it. A pod's own address needs no entry.
    hosts = ["poller", "poller.default.svc", "poller.default.svc.cluster.local"]
    token = "${ADMIN_TOKEN}"
    metrics_token = "${METRICS_TOKEN}"

    [sources.orders]
    url = "https://shop.example/orders"
    split = ".orders[]"
    key = ".id"
---
apiVersion: v1
kind: Service
metadata:
  name: poller
spec:
  selector:
    app: poller
  ports:
    - name: admin
      port: 9464
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: poller
spec:
  serviceName: poller
  # More than one needs the state in PostgreSQL; see docs/cluster.md.
  replicas: 1
  selector:
    matchLabels:
      app: poller
  template:
    metadata:
      labels:
        app: poller
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: poller
          image: poller:latest
          imagePullPolicy: IfNotPresent
          args: ["run", "--watch", "--log-format", "json"]
          envFrom:
            - secretRef:
                name: poller
          ports:
            - name: admin
              containerPort: 9464
          startupProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 2
            failureThreshold: 150
          # /healthz also fails while a database is down, which a restart would not cure.
          livenessProbe:
            tcpSocket: { port: admin }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/poller, readOnly: true }
            - { name: state, mountPath: /var/lib/poller }
            - { name: temporary, mountPath: /tmp }
      volumes:
        - name: config
          configMap:
            name: poller
        - name: temporary
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 5Gi
