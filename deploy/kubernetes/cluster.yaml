# A scheduler and its workers, for the Dask operator. docs/clusters.md gives the steps.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: palm-dist
spec:
  worker:
    replicas: 4
    spec:
      automountServiceAccountToken: false
      securityContext: &pod-security
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: &image palm-dist:0.3.0
          command:
            - palm-dist-worker
            - tls://palm-dist-scheduler:8786
            - --tls=/tls
            - --name=$(DASK_WORKER_NAME)
            - --no-dashboard
          # The launcher takes its threads and its memory from these limits.
          resources:
            limits: {cpu: "4", memory: 8Gi}
          envFrom:
            - secretRef: {name: palm-dist-storage, optional: true}
          securityContext: &container-security
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes: &volumes
        - name: tls
          secret: {secretName: palm-dist-tls, defaultMode: 288} # 0440
        - name: scratch
          emptyDir: {}
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: *pod-security
      containers:
        - name: scheduler
          image: *image
          command:
            - dask
            - scheduler
            - --protocol=tls
            - --port=8786
            - --tls-ca-file=/tls/ca.crt
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            # The dashboard has no password: reach it with kubectl port-forward.
            - --dashboard-address=127.0.0.1:8787
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
          readinessProbe:
            tcpSocket: {port: tcp-comm}
          resources:
            limits: {cpu: "1", memory: 4Gi}
          securityContext: *container-security
          volumeMounts: *mounts
      volumes: *volumes
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: palm-dist
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
