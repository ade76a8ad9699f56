"""Writes a JSON Schema for each topic into schemas/json: `python -m schemas.generate`."""

import json
import re
from pathlib import Path

from pydantic import BaseModel

from schemas import outputs
from schemas.inputs import RECORDS, TOPICS

FOLDER = Path(__file__).parent / "json"
OUTPUTS: dict[str, type[BaseModel]] = {
    "windows": outputs.Window,
    "predictions": outputs.Prediction,
    "predictions.latest": outputs.Prediction,
    "links": outputs.LinkPrediction,
    "day-ahead": outputs.DayAhead,
    "rounds": outputs.Marker,
    "topology": outputs.NetworkGraph,
    "alerts": outputs.Alert,
    "alerts.all": outputs.AlertEvent,
    "dead-letters": outputs.DeadLetter,
}
# Pydantic leaves a bound that follows a validator under its own name, which no JSON Schema tool knows.
BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
# What `Traffic.measures_something` checks in Python.
MEASURES = [{"required": names} for names in (["rx_bytes", "tx_bytes"], ["rx_bps", "tx_bps"], ["bps"])]


def documents() -> dict[str, str]:
    """By file name. Each describes one record, of which a message may hold several."""
    models = {topic: RECORDS[kind] for kind, topic in TOPICS.items()} | OUTPUTS
    found = {}
    for topic, model in models.items():
        schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **model.model_json_schema()}
        if topic == TOPICS["traffic"]:
            schema["anyOf"] = MEASURES
        text = json.dumps(schema, indent=2) + "\n"
        found[f"{topic}.json"] = re.sub(r'"([gl][et])":', lambda bound: f'"{BOUNDS[bound[1]]}":', text)
    return found


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, text in documents().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
