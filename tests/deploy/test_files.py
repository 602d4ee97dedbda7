"""What can be checked of deploy/ without a container engine or a cluster."""

import json
import os
import re
from pathlib import Path

import kubernetes_validate
import pytest
import typer
import yaml
from kubernetes_validate.utils import latest_version

from loopfuse_core.host import load_policy
from loopfuse_processor.cli import app
from tests.deploy.programs import DEPLOY, balancing_between, read_yaml, run
from tests.support.apps import ROOT

ALERTS = [
    rule["alert"]
    for rule in read_yaml(DEPLOY / "prometheus/alerts.yaml")["groups"][0]["rules"]
    if "alert" in rule
]


def test_promtool_accepts_the_config_and_rules():
    run("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yaml")


def test_the_rules_pass_their_unit_tests():
    cases = Path(__file__).with_name("alerts_test.yaml")
    run("promtool", "test", "rules", cases)
    checks = [check for test in read_yaml(cases)["tests"] for check in test["alert_rule_test"]]
    assert {check["alertname"] for check in checks if "exp_alerts" in check} == set(ALERTS)


@pytest.mark.parametrize("alert", ALERTS)
def test_each_alert_has_its_section_in_the_docs(alert):
    assert f"\n## {alert}\n" in (ROOT / "docs/alerts.md").read_text()


def test_compose_publishes_on_loopback_and_mounts_what_exists():
    config = run("docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--format=json")
    services = json.loads(config)["services"]
    assert set(services) == {"loopfuse", "collector", "prometheus", "grafana"}
    for service in services.values():
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        assert all(Path(v["source"]).exists() for v in service["volumes"] if v["type"] == "bind")


def test_the_image_does_not_run_as_root():
    (user,) = re.findall(r"^USER (\d+)", (DEPLOY / "Dockerfile").read_text(), re.M)
    assert int(user) > 0


@pytest.mark.parametrize("overlay", ["base", "replicas", "example-agent"])
def test_kustomize_builds_what_the_schemas_accept(overlay):
    resources = list(yaml.safe_load_all(run("kustomize", "build", DEPLOY / "kubernetes" / overlay)))
    assert "Deployment" in {resource["kind"] for resource in resources}
    for resource in resources:
        kubernetes_validate.validate(resource, latest_version(), strict=True)
        assert resource["kind"] != "Secret" or not {"data", "stringData"} & set(resource)


def test_the_shipped_policy_loads():
    assert load_policy(DEPLOY / "kubernetes/base/policy.toml").mode == "enforce"


def test_each_setting_is_one_that_the_code_reads():
    def names(*folders, pattern):
        files = (path for folder in folders for path in (ROOT / folder).rglob(pattern))
        return {name for path in files for name in re.findall(r"LOOPFUSE_\w+", path.read_text())}

    for_deployment_only = {"LOOPFUSE_PROCESSORS", "LOOPFUSE_SUBNET"}
    read = names("core", "instrumentation", "processor", pattern="*.py")
    read |= {option.envvar for option in typer.main.get_command(app).commands["serve"].params}
    assert names("deploy", pattern="*.yaml") - read == for_deployment_only


def test_the_collector_accepts_its_configs(tmp_path):
    base = f"--config={DEPLOY / 'collector/collector.yaml'}"
    run("otelcol-loopfuse", "validate", base, env=os.environ | {"COLLECTOR_HOST": "0.0.0.0"})
    balancing = tmp_path / "balancing.yaml"
    balancing.write_text(yaml.safe_dump(balancing_between("127.0.0.1:1", "127.0.0.1:2")))
    run("otelcol-loopfuse", "validate", base, f"--config={balancing}")


def test_the_manifest_has_just_the_components_that_the_configs_use():
    folder = DEPLOY / "collector"
    configs = [read_yaml(folder / name) for name in ("collector.yaml", "load-balancing.yaml")]
    for kind in ("receiver", "processor", "exporter", "extension"):
        used = {name.partition("/")[0] for config in configs for name in config.get(kind + "s", {})}
        modules = {name.removesuffix("_grpc").replace("_", "") + kind for name in used}
        listed = read_yaml(folder / "builder.yaml")[kind + "s"]
        assert {entry["gomod"].split()[0].rpartition("/")[2] for entry in listed} == modules
