#!/bin/sh
# Writes random credentials to ./secrets, once. The folder is private; its files must be readable in the containers.
set -eu
cd "$(dirname "$0")"
mkdir -m 700 secrets
cd secrets
umask 022
for name in postgres_password prometheus_token grafana_password operator_token; do
    od -An -N24 -tx1 /dev/urandom | tr -d ' \n' > "$name"
done
echo "postgresql://driftrounds:$(cat postgres_password)@postgres/driftrounds" > store_url
echo "operator:$(cat operator_token)" > operators
echo "prometheus:$(cat prometheus_token)" > viewers
touch alert_urls alertmanager_webhook
echo "Sign in as operator, with secrets/operator_token. Fill in secrets/alert_urls and secrets/alertmanager_webhook."
