# amxgemmd on each node with the label amxgemmd=true. It needs Kubernetes 1.29, for a sidecar.
# Set the image, the model and the daemon's resources; docs/kubernetes.md explains the rest.
apiVersion: v1
kind: Namespace
metadata:
  name: amxgemm
  labels:
    pod-security.kubernetes.io/enforce: privileged # no lesser level allows host paths
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: amxgemmd
value: 1000000
description: Above the daemon's clients, none of which can work without it.
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: amxgemmd
  namespace: amxgemm
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: amxgemmd}
  # Two daemons cannot share a socket or a state folder, so the old one stops first. An update that
  # does not become ready gets no further than one node.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  minReadySeconds: 30
  template:
    metadata:
      labels: {app.kubernetes.io/name: amxgemmd}
      annotations:
        kubectl.kubernetes.io/default-container: daemon
        prometheus.io/scrape: "true"
        prometheus.io/port: "9470"
        prometheus.io/path: /cgi-bin/metrics
    spec:
      nodeSelector: {amxgemmd: "true", kubernetes.io/arch: amd64}
      priorityClassName: amxgemmd
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 20 # well above the default of --drain-seconds
      securityContext:
        runAsNonRoot: true
        runAsUser: 9470
        runAsGroup: 9470
        seccompProfile: {type: RuntimeDefault}

      # Every container gives limits alone, which are then its requests too. That makes the pod
      # Guaranteed, and of those with a whole number of CPUs, only the daemon gets cores of its own.
      initContainers:
        # The kubelet makes host folders for root, and fsGroup does not apply to them.
        - name: folders
          image: &image amxgemmd:1.0.0
          command:
            - sh
            - -ec
            - |
              chown 9470:9470 /run/amxgemmd /var/lib/amxgemmd /var/lib/amxgemm-load
              chmod 755 /run/amxgemmd
              chmod 700 /var/lib/amxgemmd /var/lib/amxgemm-load
          resources:
            limits: {cpu: 100m, memory: 32Mi}
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN, FOWNER]}
          volumeMounts:
            - {name: socket, mountPath: /run/amxgemmd}
            - {name: state, mountPath: /var/lib/amxgemmd}
            - {name: records, mountPath: /var/lib/amxgemm-load}

        # A sidecar: it starts before the containers below, stops after them, and restarts alone.
        - name: daemon
          restartPolicy: Always
          image: *image
          command:
            - amxgemmd
            - --socket=/run/amxgemmd/node.sock
            - --socket-group=9470
            - --state-dir=/var/lib/amxgemmd
          resources:
            limits: {cpu: "16", memory: 32Gi}
          startupProbe:
            exec: {command: [amxgemmctl, ready]}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            exec: {command: [amxgemmctl, ready, smol]}
            periodSeconds: 10
            timeoutSeconds: 5
          livenessProbe:
            exec: {command: [amxgemmctl, ready]}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # A process that is not root does not get SYS_NICE. But only when it is listed does
            # containerd's seccomp profile let the daemon bind its memory to a NUMA node.
            capabilities: {drop: [ALL], add: [SYS_NICE]}
          volumeMounts:
            - {name: socket, mountPath: /run/amxgemmd}
            - {name: state, mountPath: /var/lib/amxgemmd}

        # As the daemon's user, who may publish for all. Repeat this container for each model.
        - name: load
          image: *image
          command: [amxgemm-load-once, smol, /models/SmolLM2-135M-Instruct]
          resources:
            limits: {cpu: 1500m, memory: 2Gi}
          securityContext: &unprivileged
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /run/amxgemmd, readOnly: true}
            - {name: records, mountPath: /var/lib/amxgemm-load}
            - {name: models, mountPath: /models, readOnly: true}

      containers:
        # It faces the network, so it is not the daemon's user, and cannot change the model.
        - name: metrics
          image: *image
          command: [amxgemm-serve-metrics, "9470"]
          ports:
            - {name: metrics, containerPort: 9470}
          resources:
            limits: {cpu: 100m, memory: 64Mi}
          securityContext:
            <<: *unprivileged
            runAsUser: 9471
          volumeMounts:
            - {name: socket, mountPath: /run/amxgemmd, readOnly: true}

      volumes:
        - name: socket
          hostPath: {path: /run/amxgemmd, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/amxgemmd, type: DirectoryOrCreate}
        - name: records
          hostPath: {path: /var/lib/amxgemm-load, type: DirectoryOrCreate}
        - name: models
          hostPath: {path: /srv/models, type: Directory}
