"""The real programs of a deployment, on free loopback ports and with the shipped configs."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import yaml

from tests.support.apps import ROOT, unused_address
from tests.support.processor import wait_until

DEPLOY = ROOT / "deploy"


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH: see .ci/install-programs")


def run(name, *arguments, **options):
    done = subprocess.run(
        [program(name), *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def read_yaml(path):
    return yaml.safe_load(path.read_text())


def get(url, **params):
    return httpx.get(url, params=params, trust_env=False)


@contextmanager
def serving(command, log, is_ready, ends_on=signal.SIGKILL, **options):
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **options)

    def has_started():
        assert process.poll() is None, log.read_text()
        with suppress(httpx.TransportError):
            return is_ready()

    try:
        wait_until(has_started)
        yield process
    finally:
        process.send_signal(ends_on)
        process.wait()


class Collector:
    def __init__(self, folder):
        self.otlp, self.metrics, self._health = (unused_address() for _ in range(3))
        self.log = folder / "collector.log"
        self._ports, self._extra = folder / "ports.yaml", folder / "extra.yaml"
        protocols = {"grpc": {"endpoint": self.otlp}, "http": {"endpoint": unused_address()}}
        ports = {
            "receivers": {"otlp": {"protocols": protocols}},
            "exporters": {"prometheus": {"endpoint": self.metrics}},
            "extensions": {"health_check": {"endpoint": self._health}},
            "service": {"telemetry": {"metrics": {"level": "none"}}},
        }
        self._ports.write_text(yaml.safe_dump(ports))

    @contextmanager
    def running(self, extra=None, **settings):
        self._extra.write_text(yaml.safe_dump(extra or {}))
        configs = (DEPLOY / "collector/collector.yaml", self._ports, self._extra)
        command = [program("otelcol-loopfuse"), *(f"--config={path}" for path in configs)]
        with serving(command, self.log, self._is_ready, env=os.environ | settings) as self._process:
            yield self

    def reconfigure(self, extra):
        starts = self.log.read_text().count("Everything is ready")
        self._extra.write_text(yaml.safe_dump(extra))
        self._process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.log.read_text().count("Everything is ready") > starts)

    def series(self, metric):
        lines = get(f"http://{self.metrics}/metrics").text.splitlines()
        return [line for line in lines if line.startswith(metric + "{")]

    def _is_ready(self):
        return get(f"http://{self._health}").is_success


def balancing_between(*processors):
    """load-balancing.yaml, with each load_balancing exporter swapped for plain ones.

    The rest of the file runs as shipped. A hash of the routing attribute picks one of two
    processors, as the exporter's own hash would.
    """
    config = read_yaml(DEPLOY / "collector/load-balancing.yaml")
    balancers, pipelines = config["exporters"], config["service"]["pipelines"]
    config["exporters"], config["service"]["pipelines"] = {}, {}
    for name, pipeline in pipelines.items():
        balancer = balancers[pipeline["exporters"][0]]
        (key,) = balancer.get("routing_attributes", ["service.name"])
        resilience = {part: balancer[part] for part in ("sending_queue", "retry_on_failure")}
        for number, address in enumerate(processors):
            share = name + "-other" * number
            exporter, halving = (share.replace("traces", kind) for kind in ("otlp_grpc", "filter"))
            exporter, halving = exporter + "-share", halving + "-share"
            template = balancer["protocol"]["otlp"]
            config["exporters"][exporter] = template | resilience | {"endpoint": address}
            is_low = f'IsMatch(SHA256(resource.attributes["{key}"]), "^[0-7]")'
            dropped = [is_low if number else f"not {is_low}"] if len(processors) > 1 else []
            config["processors"][halving] = {"trace_conditions": dropped}
            config["service"]["pipelines"][share] = pipeline | {
                "processors": [*pipeline["processors"], halving],
                "exporters": [exporter],
            }
    return config


class Prometheus:
    def __init__(self, address):
        self._api = f"http://{address}/api/v1"

    def query(self, expression):
        answer = get(f"{self._api}/query", query=expression).json()
        assert answer["status"] == "success", (expression, answer)
        return answer["data"]["result"]

    def alerts(self):
        return get(f"{self._api}/alerts").json()["data"]["alerts"]


@contextmanager
def prometheus(folder, collector):
    """With the shipped config and rules, but quicker."""
    config, address = read_yaml(DEPLOY / "prometheus/prometheus.yaml"), unused_address()
    config["global"] = {"scrape_interval": "250ms", "evaluation_interval": "250ms"}
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    otlp, *_ = config["scrape_configs"]
    config["scrape_configs"] = [otlp | {"static_configs": [{"targets": [collector.metrics]}]}]
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    command = [
        program("prometheus"),
        f"--config.file={folder / 'prometheus.yaml'}",
        f"--storage.tsdb.path={folder / 'tsdb'}",
        f"--web.listen-address={address}",
    ]
    with serving(
        command, folder / "prometheus.log", lambda: get(f"http://{address}/-/ready").is_success
    ):
        yield Prometheus(address)


@contextmanager
def postgresql():
    """The URL of a new, empty database."""
    server, port = program("postgres"), unused_address().partition(":")[2]
    # It refuses to run as root, and pytest's folders are closed to other users.
    user = {"user": "postgres"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, **user)
        data, options = Path(folder, "data"), {"cwd": folder, **user}
        run(
            "initdb",
            "--no-sync",
            "--auth=trust",
            "--encoding=UTF8",
            "-U",
            "loopfuse",
            data,
            **options,
        )
        command = [server, "-D", data, "-F", "-h", "127.0.0.1", "-p", port, "-k", folder]
        check = [program("pg_isready"), "--quiet", "-h", "127.0.0.1", "-p", port]

        def is_ready():
            return subprocess.run(check).returncode == 0

        with serving(command, Path(folder, "log"), is_ready, signal.SIGQUIT, **options):
            yield f"postgresql://loopfuse@127.0.0.1:{port}/postgres"
