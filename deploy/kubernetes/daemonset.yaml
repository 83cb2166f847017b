# Audits your training image on every GPU node, every hour, and logs each report as one line:
#
#     kubectl logs -l app.kubernetes.io/name=envaudit -c audit --tail=-1 --since=3h | envaudit fleet -
#
# Choose by time: --tail counts the pieces of 8 or 16 kB in which a node stores a line, and is 10 unless given.
#
# Set both images. The pod reserves no GPU: it sees them through NVIDIA_VISIBLE_DEVICES, which the NVIDIA runtime
# ignores in unprivileged pods where accept-nvidia-visible-devices-envvar-when-unprivileged is false.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: envaudit
  labels:
    app.kubernetes.io/name: envaudit
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: envaudit
  template:
    metadata:
      labels:
        app.kubernetes.io/name: envaudit
    spec:
      runtimeClassName: nvidia
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: fetch-envaudit
          image: registry.example.com/envaudit
          command: [cp, /envaudit.pyz, /envaudit/envaudit.pyz]
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: envaudit, mountPath: /envaudit}
      containers:
        - name: audit
          image: registry.example.com/training
          command:
            - sh
            - -c
            - |
              while true; do
                python3 /envaudit/envaudit.pyz check --format json | tr -d '\n'
                echo
                sleep 3600
              done
          env:
            - name: ENVAUDIT_HOST_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 2Gi}
          securityContext: *confined
          volumeMounts:
            - {name: envaudit, mountPath: /envaudit, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: envaudit
          emptyDir: {}
        # As a training pod would have, so that the default 64 MB is not held against every node.
        - name: shm
          emptyDir: {medium: Memory}
