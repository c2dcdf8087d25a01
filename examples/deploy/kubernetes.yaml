# Build the image from the Dockerfile, push it, and put its name below.
apiVersion: v1
kind: ConfigMap
metadata:
  name: pycron
data:
  crontab: |
    # pycron-defaults: timeout=10m overlap=skip
    # pycron: name=heartbeat
    */30 * * * * * echo "alive at $(date +%T)"
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: pycron
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pycron
spec:
  # Two pods at once would each run every job. For more, give them --redis and --cluster.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app: pycron
  template:
    metadata:
      labels:
        app: pycron
    spec:
      terminationGracePeriodSeconds: 70
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: pycron
          image: pycron:0.3.0
          args: [pycron, run, /etc/pycron, --log-format, json, --grace, 60s]
          # Five minutes to start, since an upgrade may have a large journal to migrate.
          startupProbe:
            exec:
              command: [pycron, health, --liveness]
            periodSeconds: 5
            timeoutSeconds: 10
            failureThreshold: 60
          # A restart ends the running jobs, so this passes while Redis is away or a job is late.
          livenessProbe:
            exec:
              command: [pycron, health, --liveness]
            periodSeconds: 30
            timeoutSeconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            readOnlyRootFilesystem: true
          volumeMounts:
            # The whole folder: a subPath mount would never see an edit.
            - { name: crontab, mountPath: /etc/pycron, readOnly: true }
            - { name: state, mountPath: /var/lib/pycron }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - { name: crontab, configMap: { name: pycron } }
        - { name: state, persistentVolumeClaim: { claimName: pycron } }
        - { name: scratch, emptyDir: {} }
