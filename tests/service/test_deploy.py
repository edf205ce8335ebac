"""All of deploy/ that can be checked without a container engine or Grafana."""

import json
import re
import shutil
import subprocess
import sys
import tomllib

import httpx
import yaml
from prometheus_client.parser import text_string_to_metric_families

from monitor.core.version import __version__
from monitor.jobs.loading import load_config
from tests.logs import log, project
from tests.programs import COMMAND, ROOT, eventually, free_port, program, running

DEPLOY = ROOT / "deploy"


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_every_rule_is_tested_and_has_a_runbook_entry():
    tests, runbook = (DEPLOY / "prometheus/rules_test.yml"), (ROOT / "docs/guides/runbook.md").read_text()
    headings = {heading.lower().replace(" ", "-") for heading in re.findall("^## (.*)", runbook, re.MULTILINE)}
    for rule in yaml.safe_load((DEPLOY / "prometheus/rules.yml").read_text())["groups"][0]["rules"]:
        assert rule["alert"] in tests.read_text()
        assert rule["annotations"]["runbook"].partition("#")[2] in headings
    assert "SUCCESS" in output(program("promtool"), "test", "rules", tests)


def test_every_tag_of_the_image_is_the_version():
    tagged = ["Dockerfile", "compose/compose.yaml", "kubernetes/kustomization.yaml", "cronjob/kustomization.yaml"]
    for path in [*(DEPLOY / name for name in tagged), ROOT / "docs/guides/service.md"]:
        tags = re.findall(r"(?:-t driftrounds|image: driftrounds|newTag):? ?([\w.]+)", path.read_text())
        assert set(tags) == {__version__}, path


def test_the_image_has_every_extra_but_spark():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(re.findall(r"--extra (\w+)", (DEPLOY / "Dockerfile").read_text())) == extras.keys() - {"spark"}


def test_the_entry_point_runs_under_an_init_process_and_keeps_the_exit_status(tmp_path):
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    init, *options, command = json.loads(re.search("^ENTRYPOINT (.*)", dockerfile, re.MULTILINE)[1])
    assert (init, command) == ("tini", "driftrounds")
    assert re.search(f"apt-get install .* {init} ", dockerfile.rpartition("\nFROM ")[2])
    entry = [program(init), *options, *COMMAND]
    assert f"driftrounds {__version__}" in output(*entry, "--version")
    assert subprocess.run([*entry, "audit", tmp_path / "none.toml"], capture_output=True).returncode == 2


def samples(text):
    return {
        (sample.name, frozenset(label for label in sample.labels.items() if label[1])): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_node_exporter_serves_every_series_of_the_metrics_file(cli, tmp_path):
    frame, path, address = log(1), tmp_path / "driftrounds.prom", f"127.0.0.1:{free_port()}"
    frame["sex"] = frame["sex"].replace("F", 'F "\u00e9"\\ }\n\x1b[2J')
    assert cli("audit", project(tmp_path, frame), "--metrics-file", path).status == 0
    only_the_file = "--collector.disable-defaults", "--collector.textfile", f"--collector.textfile.directory={tmp_path}"
    with running(program("prometheus-node-exporter"), f"--web.listen-address={address}", *only_the_file):
        served = samples(eventually(lambda: httpx.get(f"http://{address}/metrics").text, 30))
    written = samples(path.read_text(encoding="utf-8"))
    assert served["node_textfile_scrape_error", frozenset()] == 0
    assert any('"\u00e9"' in value for _, labels in written for _, value in labels)
    assert {key: value for key, value in served.items() if key[0].startswith("driftrounds_")} == written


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
