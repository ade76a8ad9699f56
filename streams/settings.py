"""The MESHCAST_* environment variables."""

import os
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError, field_validator

from streams.errors import MeshcastError


def default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "meshcast"


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    broker: str = "localhost:9092"
    topic_prefix: str = Field(default="mesh", pattern=r"^[A-Za-z0-9._-]{1,100}$")
    window_s: int = Field(default=300, ge=1, le=3600)
    grace_s: float | None = Field(default=None, ge=0)
    interfaces: str | None = None
    """Comma-separated glob patterns of the interfaces to count, in place of the physical ones."""
    mesh_interfaces: str | None = None
    """The same, of the interfaces that carry mesh links, where their names do not show it."""
    metrics_routers: int = Field(default=1_000, ge=0)
    metrics_links: int = Field(default=500, ge=0)
    metrics_alerts: int = Field(default=1_000, ge=0)
    """How many routers, links and alerts /metrics lists."""
    model: Path | None = None
    device: str | None = None
    data_dir: Path = Field(default_factory=default_data_dir)

    partitions: int = Field(default=4, ge=1)
    replication_factor: int | None = Field(default=None, ge=1)
    """For the topics that Meshcast creates; by default three, or as many as there are brokers."""
    compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] | None = None
    """The codec for all that is written, where a broker takes only some."""

    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    ssl_cafile: Path | None = None
    ssl_certfile: Path | None = None
    ssl_keyfile: Path | None = None

    @field_validator("window_s")
    @classmethod
    def divides_a_day(cls, window_s: int) -> int:
        if 86_400 % window_s:
            raise ValueError("a day must hold a whole number of windows")
        return window_s

    @classmethod
    def from_environment(cls) -> Self:
        given = {name: os.environ.get(f"MESHCAST_{name.upper()}") for name in cls.model_fields}
        try:
            return cls.model_validate({name: value for name, value in given.items() if value})
        except ValidationError as error:
            fault = error.errors()[0]
            variable = f"MESHCAST_{str(fault['loc'][0]).upper()}"
            raise MeshcastError(f"{variable} cannot be {fault['input']!r}: {fault['msg']}.") from None

    def topic(self, name: str) -> str:
        return f"{self.topic_prefix}.{name}"
