# A daily job in place of the service, with the models of ../kubernetes/driftrounds.toml.
# Needs a Secret named driftrounds, with the keys store_url and alert_urls.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../kubernetes, cronjob.yaml]
patches:
  - patch: '{$patch: delete, apiVersion: apps/v1, kind: Deployment, metadata: {name: driftrounds}}'
  - patch: '{$patch: delete, apiVersion: v1, kind: Service, metadata: {name: driftrounds}}'
images:
  - {name: driftrounds, newName: driftrounds, newTag: 0.3.0}  # Set newName to where you pushed the image.
