# A three-node coordinator. Name your image below, and then:
#
#   waypost secret new cluster.secret
#   kubectl create secret generic waypost-coordinator --from-file=secret=cluster.secret
#   kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [coordinator.yaml]
images:
  - {name: waypost, newName: waypost, newTag: latest}
