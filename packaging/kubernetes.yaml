# One workspace, with tuck as a sidecar container (Kubernetes 1.29 or later). containers.md explains it.
# The agent starts once the work is back, and is stopped before the last save.
apiVersion: v1
kind: Pod
metadata:
  name: chat-4711
spec:
  serviceAccountName: tuck
  automountServiceAccountToken: false
  # The agent's own time to stop, and then service.shutdown_deadline.
  terminationGracePeriodSeconds: 120
  # tuck and the agent must be the same user, who needs no line in /etc/passwd.
  securityContext:
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001

  initContainers:
    # A new session needs a repository to start from. A wake restores into this clone.
    - name: clone
      image: registry.example/agent:1
      command: [sh, -ec, "mkdir -p /data/home; test -d /data/work/.git || git clone https://git.example/team/app.git /data/work"]
      env:
        - { name: HOME, value: /data/home }
      volumeMounts:
        - { name: data, mountPath: /data }

    - name: tuck
      # The agent's image, with tuck in it, so that both have the same Git and credential helper.
      image: registry.example/agent:1
      restartPolicy: Always
      command: [tuck, run, --service]
      env:
        - { name: TUCK_SESSION, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
        - { name: TUCK_STORE, value: "s3://bucket/prefix" }
        - { name: TUCK_WORKSPACE, value: /data/work }
        - { name: TUCK_HOME, value: /data/home }
        - { name: TUCK_STATE, value: /data/tuck }
        - { name: TUCK_SOCKET, value: /data/tuck.sock }
        - { name: TUCK_IDENTITY_FILE, value: /identity/key }
        - { name: HOME, value: /data/home }
        - { name: AWS_REGION, value: eu-west-1 }
        - { name: AWS_ROLE_ARN, value: "arn:aws:iam::111122223333:role/tuck" }
        - { name: AWS_WEB_IDENTITY_TOKEN_FILE, value: /identity/token }
      # It passes once the restore has ended. An hour is allowed for that.
      startupProbe:
        exec: { command: [tuck, status] }
        periodSeconds: 1
        timeoutSeconds: 10
        failureThreshold: 3600
      volumeMounts:
        - { name: data, mountPath: /data }
        - { name: identity, mountPath: /identity, readOnly: true }

  containers:
    - name: agent
      image: registry.example/agent:1
      command: [agent]
      workingDir: /data/work
      env:
        - { name: TUCK_SOCKET, value: /data/tuck.sock }
        - { name: HOME, value: /data/home }
      volumeMounts:
        - { name: data, mountPath: /data }

  volumes:
    - name: data
      emptyDir: {}
    # Only tuck's container mounts this token, and the key that `tuck keygen` made.
    - name: identity
      projected:
        sources:
          - serviceAccountToken: { audience: sts.amazonaws.com, expirationSeconds: 3600, path: token }
          - secret: { name: tuck-key, items: [{ key: key, path: key }] }
