# A client of the node's daemon. It waits for the model, multiplies by two of its weights, checks
# the results and ends. A pod of your own needs the lines that have a comment.
apiVersion: v1
kind: Pod
metadata:
  name: amxgemm-client
  namespace: amxgemm
spec:
  nodeSelector: {amxgemmd: "true"} # where there is a daemon
  restartPolicy: Never
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001 # pods with one user ID share their private weights, and their limits
    runAsGroup: 10001
    supplementalGroups: [9470] # the socket's group
    seccompProfile: {type: RuntimeDefault}

  initContainers:
    - name: await-model
      image: &image amxgemmd:1.0.0
      command: [sh, -c, until amxgemmctl ready smol; do sleep 1; done]
      env: &socket
        - {name: AMXGEMM_SOCKET, value: /run/amxgemmd/node.sock} # where the library looks
      resources:
        limits: {cpu: 100m, memory: 32Mi}
      securityContext: &unprivileged
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: amxgemmd, mountPath: /run/amxgemmd, readOnly: true}

  containers:
    - name: worker
      image: *image
      command:
        - amxgemm-worker
        - smol/model.layers.0.mlp.up_proj.weight
        - smol/model.layers.0.mlp.down_proj.weight
      env: *socket # in each container that calls the daemon
      resources:
        limits: {cpu: "1", memory: 256Mi} # its blocks count here, and the weights do not
      securityContext: *unprivileged
      volumeMounts:
        - {name: amxgemmd, mountPath: /run/amxgemmd, readOnly: true} # enough for connecting

  volumes:
    - name: amxgemmd # the folder, since each run of the daemon makes a new socket in it
      hostPath: {path: /run/amxgemmd, type: DirectoryOrCreate}
