# One fit on the cluster of cluster.yaml. A pod that is evicted resumes from the checkpoint.
apiVersion: batch/v1
kind: Job
metadata:
  name: palm-dist-fit
spec:
  backoffLimit: 3
  template:
    metadata:
      labels:
        palm-dist/client: "true"
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: fit
          image: palm-dist:0.3.0
          command:
            - palm-dist
            - fit
            - sylvester
            - s3://my-bucket/data.zarr
            - --output=s3://my-bucket/model.zarr
            - --checkpoint=s3://my-bucket/progress
            - --scheduler=tls://palm-dist-scheduler:8786
            - --tls=/tls
          resources:
            limits: {cpu: "1", memory: 4Gi}
          envFrom:
            - secretRef: {name: palm-dist-storage, optional: true}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: tls
          secret: {secretName: palm-dist-tls, defaultMode: 288} # 0440
        - name: scratch
          emptyDir: {}
