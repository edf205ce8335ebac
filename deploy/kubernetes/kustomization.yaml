# Needs a Secret named driftrounds, with the keys store_url, operators, viewers and alert_urls.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml]
labels:
  - pairs: {app.kubernetes.io/name: driftrounds}
    includeSelectors: true
images:
  - {name: driftrounds, newName: driftrounds, newTag: 0.3.0}  # Set newName to where you pushed the image.
configMapGenerator:
  - {name: driftrounds, files: [driftrounds.toml]}
