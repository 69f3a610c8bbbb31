# For the Kubeflow Spark Operator. The service account supplies the S3 credentials.
# kubectl create configmap slatewise --from-file=slatewise.toml
apiVersion: sparkoperator.k8s.io/v1beta2
kind: ScheduledSparkApplication
metadata:
  name: slatewise
spec:
  schedule: "0 3 * * *"
  concurrencyPolicy: Forbid
  template:
    type: Python
    mode: cluster
    sparkVersion: "4.3.0"
    image: slatewise:0.3.0
    mainApplicationFile: local:///opt/slatewise/jobs/nightly.py
    arguments: ["--config", "/etc/slatewise/slatewise.toml", "--set", "train.processes=4"]
    restartPolicy:
      type: Never
    volumes:
      - name: settings
        configMap:
          name: slatewise
    driver:
      cores: 2
      memory: 4g
      memoryOverhead: 6g
      serviceAccount: slatewise
      volumeMounts:
        - name: settings
          mountPath: /etc/slatewise
    executor:
      instances: 4
      cores: 4
      memory: 6g
      memoryOverhead: 8g
      serviceAccount: slatewise
