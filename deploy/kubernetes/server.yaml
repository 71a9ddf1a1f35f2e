# The web servers and the workers, on your own PostgreSQL and Redis. See docs/kubernetes.md.
# Put in your image, which is built from deploy/Dockerfile, and your host name. No pod starts until this secret exists:
#
#   kubectl -n firstfault create secret generic server \
#     --from-literal FIRSTFAULT_DATABASE_URL=postgresql://... --from-literal FIRSTFAULT_REDIS_URL=redis://... \
#     --from-literal FIRSTFAULT_SECRET_KEY=$(openssl rand -hex 32) \
#     --from-literal FIRSTFAULT_ENCRYPTION_KEY=$(openssl rand -hex 32)
apiVersion: v1
kind: Namespace
metadata:
  name: firstfault
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: server
  namespace: firstfault
data:
  FIRSTFAULT_BASE_URL: https://firstfault.example.org
  # With s3://BUCKET/PREFIX, add the AWS_* variables to the secret, and remove the volume `evidence`.
  FIRSTFAULT_STORAGE_URL: /evidence
  # The addresses of the ingress's pods. Without them, one person's wrong passwords count against everyone.
  FIRSTFAULT_TRUSTED_PROXIES: ""
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: evidence
  namespace: firstfault
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 500Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: server
  namespace: firstfault
spec:
  replicas: 2
  strategy: {type: Recreate}  # a new version migrates the database, which the old one must not go on using
  selector:
    matchLabels: {app.kubernetes.io/name: firstfault-server}
  template:
    metadata:
      labels: {app.kubernetes.io/name: firstfault-server}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      shareProcessNamespace: true  # the pod's first process then reaps orphans
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch  # or every start would walk all the evidence
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: registry.example.com/firstfault:latest
          command: [firstfault, serve, --bind, "0.0.0.0:8000", --no-worker]
          ports:
            - {name: http, containerPort: 8000}
          envFrom:
            - configMapRef: {name: server}
            - secretRef: {name: server}
          env:
            # Named one by one, since without them each pod would make a database and keys of its own, and lose them.
            - {name: FIRSTFAULT_DATABASE_URL, valueFrom: {secretKeyRef: {name: server, key: FIRSTFAULT_DATABASE_URL}}}
            - {name: FIRSTFAULT_SECRET_KEY, valueFrom: {secretKeyRef: {name: server, key: FIRSTFAULT_SECRET_KEY}}}
            - {name: FIRSTFAULT_DATA_DIR, value: /data}
            # The kubelet and Prometheus call a pod by its address.
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: FIRSTFAULT_ALLOWED_HOSTS, value: "$(POD_IP),[$(POD_IP)],server.firstfault.svc"}
          # A migration may take long. Later, a pod is never restarted because the database is away.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 720
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: http}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: evidence, mountPath: /evidence}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: evidence
          persistentVolumeClaim: {claimName: evidence}
        - name: data  # uploads while they arrive, and compiled rules
          emptyDir: {}
        - name: tmp
          emptyDir: {}
---
# Each worker also runs beat, and any number can do so at once.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
  namespace: firstfault
spec:
  replicas: 2
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: firstfault-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: firstfault-worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: registry.example.com/firstfault:latest
          command: [firstfault, worker, --concurrency, "2"]
          envFrom:
            - configMapRef: {name: server}
            - secretRef: {name: server}
          env:
            - {name: FIRSTFAULT_DATABASE_URL, valueFrom: {secretKeyRef: {name: server, key: FIRSTFAULT_DATABASE_URL}}}
            - {name: FIRSTFAULT_SECRET_KEY, valueFrom: {secretKeyRef: {name: server, key: FIRSTFAULT_SECRET_KEY}}}
            - {name: FIRSTFAULT_DATA_DIR, value: /data}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: evidence, mountPath: /evidence}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: evidence
          persistentVolumeClaim: {claimName: evidence}
        - name: data
          emptyDir: {}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: server
  namespace: firstfault
spec:
  selector: {app.kubernetes.io/name: firstfault-server}
  ports:
    - {name: http, port: 80, targetPort: http}
---
# Your ingress controller must accept large bodies, and log no path that begins with /ff_. See docs/production.md.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: server
  namespace: firstfault
spec:
  tls:
    - {hosts: [firstfault.example.org], secretName: server-tls}
  rules:
    - host: firstfault.example.org
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: server, port: {name: http}}}}
