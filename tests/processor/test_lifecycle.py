"""Starting, being set up, reloading and ending."""

import datetime
import os
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub

from loopfuse_core.wire import Hello, Stop
from tests.processor.traffic import (
    ENV,
    Writer,
    carrying,
    export,
    failing_turns,
    healthy_turns,
    request,
    send,
    spend,
)
from tests.support.processor import LOOPFUSE, running_processor, wait_until


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["--listen", "0.0.0.0:0"], "Set LOOPFUSE_SECRET"),
        (["--listen", "{taken}"], "--listen"),
        (["--store", "mysql://u:hunter2@h/db"], "postgresql://"),
        (["--policy", "missing.toml"], "missing.toml"),
    ],
)
def test_a_wrong_setting_is_refused_with_advice(processor, arguments, advice):
    free = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    command = [LOOPFUSE, "serve", *free, *(each.format(taken=processor.grpc) for each in arguments)]
    env = os.environ | {"LOOPFUSE_SECRET": ""}
    ended = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert ended.returncode == 2
    assert advice in ended.stderr
    assert "hunter2" not in ended.stderr


def self_signed(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=localhost"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    names = x509.SubjectAlternativeName([x509.DNSName("localhost")])
    certificate = builder.add_extension(names, critical=False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "cert").write_bytes(certificate.public_bytes(pem))
    (folder / "key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    return folder / "cert", folder / "key"


def test_tls_and_the_receivers_token_hold_on_both_addresses(tmp_path, app):
    certificate, key = self_signed(tmp_path)
    env = ENV | {"LOOPFUSE_RECEIVER_TOKEN": "let me in", "LOOPFUSE_TOKEN": None}
    with running_processor("--tls-cert", certificate, "--tls-key", key, env=env) as processor:
        message = request([carrying(app.writer().report(*failing_turns()))])
        credentials = grpc.ssl_channel_credentials(certificate.read_bytes())
        address, url = (
            a.replace("127.0.0.1", "localhost") for a in (processor.grpc, processor.http)
        )
        with grpc.secure_channel(address, credentials) as channel:
            with pytest.raises(grpc.RpcError) as refusal:
                TraceServiceStub(channel).Export(message, metadata=[("authorization", "Bearer no")])
            assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED
            assert not app.posts
            TraceServiceStub(channel).Export(
                message, metadata=[("authorization", "Bearer let me in")]
            )
        app.wait_for(Stop)

        trust = ssl.create_default_context(cafile=certificate)
        with httpx.Client(base_url=url, verify=trust, trust_env=False) as client:
            assert client.post("/v1/traces", json={}).status_code == 401
            client.headers["Authorization"] = "Bearer let me in"
            assert client.post("/v1/traces", json={}).status_code == 200
            assert client.get("/api/status").status_code == 401
            client.headers["Authorization"] = f"Bearer {processor.token}"
            assert client.get("/api/status").status_code == 200


def test_the_policy_reloads_and_a_bad_one_leaves_the_old(tmp_path, app):
    policy = tmp_path / "policy.toml"
    policy.write_text('mode = "observe"\n')
    with running_processor("--policy", policy, env=ENV) as processor:
        observed, live = app.writer(), app.writer()
        send(processor, observed.report(*failing_turns()), live.report(*healthy_turns(2)))
        (incident,) = wait_until(processor.incidents)
        assert not incident["verdict"]["enforced"]

        policy.write_text("[budget]\nturns = 3\n")
        wait_until(lambda: app.wait_for(Hello).policy == {"budget": {"turns": 3}})
        policy.write_text("[budget]\nturnz = 9\n")
        assert "turnz" in wait_until(lambda: processor.get("status")["policy_error"])
        send(processor, live.report(*healthy_turns(2)))
        assert app.wait_for(Stop).verdict.rule == "budget"
        assert not app.got(Stop, observed.session)


def test_sigterm_finishes_the_request_in_hand_and_keeps_its_stop(tmp_path, app):
    env = ENV | {"LOOPFUSE_STORE": f"sqlite:///{tmp_path}/store.db"}
    turns, last = healthy_turns(30), app.writer()
    spans = [carrying(Writer().report(*turns)) for _ in range(1_500)]
    message = request([*spans, carrying(last.report(*failing_turns()))])
    with running_processor(env=env) as processor, ThreadPoolExecutor() as pool:
        sending = pool.submit(export, processor, message)
        wait_until(lambda: processor.get("status")["live_sessions"])
        assert processor.terminate() == 0
        sending.result()
    assert app.got(Stop)
    with running_processor(env=env) as processor:
        assert processor.incidents(session=last.session)


def test_a_flood_of_sessions_pushes_out_no_stop_and_no_suspect(app, other_app):
    with running_processor("--max-sessions", 20, env=ENV) as processor:
        looped, held, suspect = app.writer(), app.writer(), app.writer()
        send(processor, looped.report(*failing_turns()), held.report())
        send(processor, suspect.report(*failing_turns(6)))
        processor.post("stop", id=held.session)
        send(processor, *(Writer().report(spend()) for _ in range(2_000)))
        assert processor.get("status")["live_sessions"] == 20
        assert processor.get("session", id=suspect.session)["summary"]["turns"] == 6
        gone = processor.get("session", id=looped.session)
        assert (gone["live"], bool(gone["timeline"])) == (False, True)
        for writer in (looped, held):
            send(processor, other_app.writer(writer.session).report())
            other_app.wait_for(Stop, writer.session)
