# One fit, on a cluster that the Dask operator starts for it and removes afterwards.
# Set `image`, the data's URL and the target. The model goes to the claim dtree-models.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: dtree-fit
spec:
  cluster:
    spec:
      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: &pod
            runAsNonRoot: true
            fsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          volumes: &scratch
            - {name: scratch, emptyDir: {}}  # A disk, for what does not fit in memory.
          containers:
            - name: scheduler
              image: &image dtree:0.1.0
              args: [dask, scheduler, --no-dashboard]
              securityContext: &container
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts: &mounts
                - {name: scratch, mountPath: /tmp}
              resources:
                limits: {cpu: "1", memory: 2Gi}
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
                - {name: http-dashboard, containerPort: 8787, protocol: TCP}
              readinessProbe:
                httpGet: {port: http-dashboard, path: /health}
              livenessProbe:
                httpGet: {port: http-dashboard, path: /health}
                initialDelaySeconds: 30
                timeoutSeconds: 30
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: dtree-fit
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
            - {name: http-dashboard, protocol: TCP, port: 8787, targetPort: http-dashboard}
      worker:
        replicas: 4
        spec:
          automountServiceAccountToken: false
          securityContext: *pod
          volumes: *scratch
          containers:
            - name: worker
              image: *image
              # The operator sets the scheduler's address. Threads and memory follow the limits.
              args: [dask, worker, --name, $(DASK_WORKER_NAME), --no-dashboard]
              securityContext: *container
              volumeMounts: *mounts
              envFrom:
                - secretRef: {name: dtree-storage, optional: true}
              resources:
                limits: {cpu: "4", memory: 8Gi}
  job:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: *pod
      volumes:
        - {name: scratch, emptyDir: {}}
        - {name: models, persistentVolumeClaim: {claimName: dtree-models}}
      containers:
        - name: job
          image: *image
          args:
            - dtree
            - fit
            - s3://your-bucket/loans
            - --target=status
            - --output=/models/loans.dtree
            - --scheduler=$(DASK_SCHEDULER_ADDRESS)
            - --verbose=true
          securityContext: *container
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            - {name: models, mountPath: /models}
          env:
            - {name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT, value: 600s}
          envFrom:
            - secretRef: {name: dtree-storage, optional: true}
          resources:
            limits: {cpu: "2", memory: 4Gi}
