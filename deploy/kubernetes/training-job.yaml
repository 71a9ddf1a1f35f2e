# A Job that is retried only when the verdict says that this may help.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  namespace: ml
spec:
  backoffLimit: 6  # the cap on retries, which `firstfault run` asks for with the exit statuses 10 and 11
  podFailurePolicy:
    rules:
      - action: Ignore  # a preemption or a drain does not count
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      - action: FailJob  # it would fail again
        onExitCodes: {containerName: trainer, operator: In, values: [12]}
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: trainer
          image: registry.example.org/train
          command: [firstfault, run, --, torchrun, --standalone, --nproc-per-node=gpu, train.py]
          resources:
            limits: {nvidia.com/gpu: 8}
