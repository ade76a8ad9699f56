"""Brokers that a test owns: three of them, or one with TLS and SASL."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from streams.runtime.kafka.child import free_port
from streams.runtime.kafka.local import LocalBroker

USER = "meshcast"
PASSWORD = "sesame-4711"
ROLES = ("publisher", "worker", "consumer", "exporter")
"""Logins without any rights, until a test grants them."""


@contextmanager
def three_brokers(folder):
    """The first is also the controller, so kill one of the others."""
    first = LocalBroker(folder / "1")
    shared = {
        "controller.quorum.voters": f"1@127.0.0.1:{first.controller_port}",
        "offsets.topic.replication.factor": 3,
        "default.replication.factor": 3,
    }
    first.overrides = shared
    brokers = [first]
    for node in (2, 3):
        overrides = {**shared, "node.id": node}
        brokers.append(LocalBroker(folder / str(node), controller_port=None, overrides=overrides))
    with ExitStack() as stack:
        for broker in brokers:
            stack.callback(broker.stop, patience_s=0)
        with ThreadPoolExecutor() as pool:
            list(pool.map(LocalBroker.start, brokers))
        yield brokers


def certificate(folder, name):
    """A self-signed certificate for 127.0.0.1, and its key."""
    files = folder / f"{name}.crt", folder / f"{name}.key"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", files[0], "-keyout", files[1]]
    subprocess.run(command, check=True, capture_output=True)
    return files


class SecureBroker(LocalBroker):
    """Listens with every security protocol. The SSL listener demands a client certificate.

    It has access lists, which hold for the ROLES only.
    """

    def __init__(self, folder):
        self.authority, key = certificate(folder, "broker")
        self.client_certificate, self.client_key = certificate(folder, "client")
        (folder / "keystore.pem").write_text(key.read_text() + self.authority.read_text())
        overrides = {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": "keystore.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": "client.crt",
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:ANONYMOUS;User:CN=client;User:{USER}",
        }
        logins = " ".join(f'user_{name}="{PASSWORD}"' for name in (USER, *ROLES))
        plain = f"org.apache.kafka.common.security.plain.PlainLoginModule required {logins};"
        scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        for listener in ("sasl_ssl", "sasl_plaintext"):
            for mechanism, login in {"plain": plain, "scram-sha-256": scram, "scram-sha-512": scram}.items():
                overrides[f"listener.name.{listener}.{mechanism}.sasl.jaas.config"] = login
        users = [f"--add-scram=SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]" for bits in (256, 512)]
        listeners = {protocol: free_port() for protocol in ("SSL", "SASL_SSL", "SASL_PLAINTEXT")}
        super().__init__(folder, more_listeners=listeners, overrides=overrides, format_arguments=tuple(users))

    def login(self, protocol="SASL_SSL", mechanism="SCRAM-SHA-512"):
        """The settings that get a client in."""
        settings = {"broker": f"127.0.0.1:{self.more_listeners[protocol]}", "security_protocol": protocol}
        if protocol.endswith("SSL"):
            settings["ssl_cafile"] = self.authority
        if protocol == "SSL":
            return settings | {"ssl_certfile": self.client_certificate, "ssl_keyfile": self.client_key}
        return settings | {"sasl_mechanism": mechanism, "sasl_username": USER, "sasl_password": PASSWORD}
