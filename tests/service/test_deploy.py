"""All of deploy/ that can be checked without a container engine or Grafana."""

import re
import shutil
import subprocess
import sys

import yaml

from monitor.jobs.loading import load_config
from tests.programs import ROOT, program

DEPLOY = ROOT / "deploy"


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_every_rule_is_tested_and_has_a_runbook_entry():
    tests, runbook = (DEPLOY / "prometheus/rules_test.yml"), (ROOT / "docs/runbook.md").read_text()
    headings = {heading.lower().replace(" ", "-") for heading in re.findall("^## (.*)", runbook, re.MULTILINE)}
    for rule in yaml.safe_load((DEPLOY / "prometheus/rules.yml").read_text())["groups"][0]["rules"]:
        assert rule["alert"] in tests.read_text()
        assert rule["annotations"]["runbook"].partition("#")[2] in headings
    assert "SUCCESS" in output(program("promtool"), "test", "rules", tests)


def test_kubernetes_manifests_build():
    assert load_config(DEPLOY / "kubernetes/driftrounds.toml").models
    built = {
        manifest["kind"]: manifest
        for manifest in yaml.safe_load_all(output(program("kustomize"), "build", DEPLOY / "kubernetes"))
    }
    pod = built["Deployment"]["spec"]["template"]
    assert built["Service"]["spec"]["selector"] == pod["metadata"]["labels"]
    assert pod["spec"]["volumes"][0]["configMap"]["name"] == built["ConfigMap"]["metadata"]["name"]
    assert pod["spec"]["securityContext"]["runAsNonRoot"]


def test_the_cronjob_takes_the_place_of_the_service():
    built = {
        manifest["kind"]: manifest
        for manifest in yaml.safe_load_all(output(program("kustomize"), "build", DEPLOY / "cronjob"))
    }
    assert set(built) == {"ConfigMap", "CronJob"}
    pod = built["CronJob"]["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    assert pod["volumes"][0]["configMap"]["name"] == built["ConfigMap"]["metadata"]["name"]
    (container,) = pod["containers"]
    folders = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    config, metrics = f"{folders['config']}/driftrounds.toml", f"{folders['textfile']}/driftrounds.prom"
    assert container["args"] == ["audit", config, "--metrics-file", metrics]


def test_the_systemd_unit_verifies(tmp_path):
    unit = (DEPLOY / "systemd/driftrounds.service").read_text().replace("/opt/driftrounds", sys.prefix)
    (tmp_path / "driftrounds.service").write_text(unit)
    assert "driftrounds" not in output(program("systemd-analyze"), "verify", tmp_path / "driftrounds.service")


def test_compose_resolves_and_opens_only_loopback_ports(tmp_path):
    folder = (
        shutil.copytree(DEPLOY, tmp_path / "deploy", ignore=shutil.ignore_patterns("secrets", "config")) / "compose"
    )
    (folder / "config").mkdir()
    output(folder / "make-secrets.sh")
    stack = yaml.safe_load(output(program("docker-compose"), "config", cwd=folder))
    services = stack["services"].values()
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}
    files = [secret["file"] for secret in stack["secrets"].values()]
    files += [volume["source"] for service in services for volume in service["volumes"] if volume["type"] == "bind"]
    assert [path for path in files if not (folder / path).exists()] == []
    output(program("promtool"), "check", "config", "--syntax-only", folder / "prometheus.yml")
