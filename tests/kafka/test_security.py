import asyncio
import json
from contextlib import closing

import pytest
from confluent_kafka.admin import AclBinding

from schemas.inputs import TOPICS
from streams.client import rounds
from streams.errors import MeshcastError
from streams.runtime.kafka.child import free_port
from streams.runtime.kafka.connection import check_broker
from streams.runtime.kafka.topics import INPUTS, INTERNAL, OUTPUTS
from streams.settings import Settings
from tests.support.clusters import PASSWORD, SecureBroker
from tests.support.pipeline import Pipeline

LOGINS = [
    ("SSL", None),
    ("SASL_PLAINTEXT", "SCRAM-SHA-256"),
    ("SASL_SSL", "PLAIN"),
    ("SASL_SSL", "SCRAM-SHA-512"),
]


@pytest.fixture(scope="module")
def secure(launcher, tmp_path_factory):
    broker = SecureBroker(tmp_path_factory.mktemp("secure"))
    broker.start()
    yield broker
    broker.stop(patience_s=0)


@pytest.fixture
def pipeline(secure, tmp_path):
    """The test itself reads and writes through the broker's plain listener."""
    with closing(Pipeline(secure.address, tmp_path)) as pipeline:
        yield pipeline


def refusal(**settings):
    with pytest.raises(MeshcastError) as raised:
        asyncio.run(check_broker(Settings(**settings)))
    return str(raised.value)


@pytest.mark.parametrize(("protocol", "mechanism"), LOGINS)
def test_right_login_gets_in(secure, pipeline, protocol, mechanism):
    login = secure.login(protocol, mechanism)
    asyncio.run(check_broker(Settings(**login)))
    pipeline.create_topics(**login)
    assert pipeline.topic("rounds") in pipeline.topics()


def grant(secure, pipeline, role, operations, names, kind="TOPIC"):
    """Return the role's login. The name "*" stands for the whole prefix."""
    rights = [
        AclBinding(
            *(kind, pipeline.topic(name.strip("*")), "PREFIXED" if name == "*" else "LITERAL"),
            *(f"User:{role}", "*", operation, "ALLOW"),
        )
        for operation in operations
        for name in names
    ]
    for creation in pipeline.admin.create_acls(rights).values():
        creation.result()
    return secure.login("SASL_SSL", "PLAIN") | {"sasl_username": role}


@pytest.fixture
def records(tmp_path):
    found = [{"node_id": "a", "timestamp": 1_750_000_200 + 300 * step, "bps": 1e6} for step in range(30)]
    (tmp_path / "records.jsonl").write_text("\n".join(map(json.dumps, found)))
    return tmp_path / "records.jsonl"


def test_each_role_works_with_its_documented_rights_and_never_logs_its_login(secure, pipeline, records):
    grant(secure, pipeline, "worker", ["READ"], ["workers"], "GROUP")
    login = grant(secure, pipeline, "worker", ["READ", "WRITE", "CREATE", "DESCRIBE_CONFIGS"], "*")
    worker = pipeline.start_worker(log_level="debug", **login)
    publisher = grant(secure, pipeline, "publisher", ["WRITE"], TOPICS.values())
    consumer = grant(secure, pipeline, "consumer", ["READ"], ["rounds", "predictions.latest", "links"])
    exporter = grant(secure, pipeline, "exporter", ["READ"], ["windows", "topology", "archive"])
    pipeline.wait_for(lambda: pipeline.topic("traffic") in pipeline.topics())
    runs = [
        pipeline.run("publish", records, **publisher),
        pipeline.run("collect", "--once", records.as_uri(), **publisher),
        pipeline.run("watch", "--json", "--rounds", 1, **consumer),
        pipeline.run("export", "--out", records.parent / "exported", **exporter),
    ]
    assert [run.returncode for run in runs] == [0] * len(runs), [run.stderr for run in runs]
    assert json.loads(runs[2].stdout)["node_id"] == "a"
    assert "[DEBUG]" in worker.output()
    assert PASSWORD not in worker.output() + "".join(run.stdout + run.stderr for run in runs)


def test_publisher_and_client_without_a_right_are_told_which(secure, pipeline, records):
    pipeline.create_topics()
    run = pipeline.run("publish", records, **grant(secure, pipeline, "publisher", ["READ"], ["traffic"]))
    assert run.returncode == 1
    assert (
        f"{pipeline.topic('traffic')} (TopicAuthorizationFailedError): grant this login Write" in run.stderr
    )
    login = grant(secure, pipeline, "consumer", ["READ"], ["rounds"])
    with pytest.raises(MeshcastError, match=f"no rights on {pipeline.topic('predictions.latest')}:"):
        next(rounds(pipeline.settings(**login), timeout_s=60))


@pytest.mark.parametrize(
    ("topic", "denied"),
    [
        ("traffic", ["READ"]),
        pytest.param("state-changelog", ["READ"], marks=pytest.mark.slow),
        pytest.param("windows", ["WRITE"], marks=pytest.mark.slow),
        pytest.param("links", ["READ", "WRITE"], marks=pytest.mark.slow),
    ],
)
def test_worker_that_is_denied_a_topic_names_it_in_one_sentence(secure, pipeline, records, topic, denied):
    pipeline.create_topics()
    pipeline.send("traffic", records.read_bytes().splitlines())
    pipeline.send("state-changelog", [None], key=b"0/probe", partition=0)
    login = grant(secure, pipeline, "worker", ["READ"], ["workers"], "GROUP")
    for operation in ("READ", "WRITE"):
        names = [name for name in INPUTS | OUTPUTS | INTERNAL if name != topic or operation not in denied]
        grant(secure, pipeline, "worker", [operation], names)
    worker = pipeline.start_worker(log_level="warn", **login)
    assert worker.process.wait(150) == 1
    assert pipeline.topic(topic) in worker.output().partition("meshcast: ")[2]
    assert "Traceback" not in worker.output()


def test_worker_and_commands_say_in_one_line_that_the_login_is_wrong(secure, pipeline, tmp_path):
    login = secure.login() | {"sasl_password": "wrong"}
    worker = pipeline.start_worker(log_level="warn", **login)
    (tmp_path / "records.jsonl").write_text('{"node_id": "a", "timestamp": 1750000200, "bps": 1}')
    for command in (
        ["publish", tmp_path / "records.jsonl"],
        ["backfill", f"http://127.0.0.1:{free_port()}"],
        ["simulate", "--live"],
        ["watch"],
        ["export", "--out", tmp_path / "exported"],
    ):
        run = pipeline.run(*command, **login)
        assert (run.returncode, run.stderr.count("\n"), "refused the login" in run.stderr) == (1, 1, True), (
            run
        )
    assert worker.process.wait(150) == 1
    assert "refused the login" in worker.output().splitlines()[-1]


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256"])
def test_wrong_password_is_named_and_never_shown(secure, caplog, mechanism):
    caplog.set_level("DEBUG")
    message = refusal(**secure.login("SASL_SSL", mechanism) | {"sasl_password": PASSWORD + "x"})
    assert "refused the login" in message
    assert PASSWORD not in message + caplog.text


@pytest.mark.parametrize(
    ("protocol", "change", "advice"),
    [
        ("SASL_SSL", {"ssl_cafile": None}, "is not trusted"),
        ("SASL_SSL", {"ssl_cafile": "missing.pem"}, "Cannot load the TLS files"),
        ("SASL_SSL", {"sasl_password": None}, "SASL needs a login"),
        ("SASL_SSL", {"security_protocol": "SSL"}, "MESHCAST_SECURITY_PROTOCOL"),
        ("SASL_SSL", {"security_protocol": "SASL_PLAINTEXT"}, "TLS is off"),
        ("SASL_SSL", {"security_protocol": "PLAINTEXT", "ssl_cafile": None}, "MESHCAST_SECURITY_PROTOCOL"),
        ("SASL_PLAINTEXT", {"security_protocol": "PLAINTEXT"}, "MESHCAST_SECURITY_PROTOCOL"),
        ("SASL_PLAINTEXT", {"security_protocol": "SASL_SSL"}, "MESHCAST_SECURITY_PROTOCOL"),
        ("SSL", {"ssl_certfile": None}, "MESHCAST_SSL_CERTFILE"),
    ],
)
def test_wrong_setting_is_named(secure, protocol, change, advice):
    assert advice in refusal(**secure.login(protocol) | change)


def test_one_live_broker_in_the_list_is_enough(secure):
    dead = f"127.0.0.1:{free_port()}"
    assert "Cannot reach Kafka" in refusal(broker=dead)
    asyncio.run(check_broker(Settings(broker=f"{dead}, {secure.address}")))


@pytest.mark.parametrize("address", ["127.0.0.1:port", "127.0.0.1:99999", f"me:{PASSWORD}@127.0.0.1:1", ","])
def test_malformed_address_is_refused_without_repeating_it(address):
    message = refusal(broker=address)
    assert "host:port" in message
    assert address not in message.replace(", ", "")
