apiVersion: v1
kind: Service
metadata:
  name: waypost-coordinator
spec:
  clusterIP: None
  # A node is ready once there is a leader, and the nodes need each other's names to elect one.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: waypost-coordinator}
  ports:
    - {name: coordinator, port: 7070}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: waypost-coordinator
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: waypost-coordinator}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: waypost-coordinator
spec:
  serviceName: waypost-coordinator
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: waypost-coordinator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: waypost-coordinator}
    spec:
      automountServiceAccountToken: false
      # Longer than --drain-timeout.
      terminationGracePeriodSeconds: 130
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: waypost-coordinator}
      containers:
        - name: coordinator
          image: waypost
          command:
            - waypost
            - coordinator
            - start
            - --dir=/var/lib/waypost/raft
            - --advertise=$(POD).$(DOMAIN):7070
            - --peers=waypost-coordinator-0.$(DOMAIN):7070,waypost-coordinator-1.$(DOMAIN):7070,waypost-coordinator-2.$(DOMAIN):7070
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: DOMAIN, value: waypost-coordinator.$(NAMESPACE).svc}
            - {name: WAYPOST_SECRET_FILE, value: /etc/waypost/secret}
          ports:
            - {name: coordinator, containerPort: 7070}
          # The kubelet's gRPC probe has no client certificate, so a command asks instead.
          readinessProbe:
            exec:
              command: [waypost, coordinator, status, "--coordinator=127.0.0.1:7070", --coordinator-timeout=3s]
            timeoutSeconds: 8
          # A restart would not mend a lost quorum, so liveness asks only for the port.
          livenessProbe:
            tcpSocket: {port: coordinator}
            failureThreshold: 6
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/waypost}
            - {name: secret, mountPath: /etc/waypost, readOnly: true}
      volumes:
        - name: secret
          secret: {secretName: waypost-coordinator}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
