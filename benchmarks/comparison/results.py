"""The rows that have been measured, in a JSON-lines file. A later row replaces an earlier one for the same thing."""

import json
from datetime import datetime

from timing import machine

KEYS = {
    "rate": ("device", "precision"),
    "reference": ("family", "train", "size"),
    "detector": ("family", "task", "size", "images", "device", "precision", "side"),
    "command": ("command", "side"),
}


class Results:
    def __init__(self, folder):
        self.file, self.run = folder / "rows.jsonl", datetime.now().isoformat(timespec="seconds")

    def add(self, kind, **row):
        with self.file.open("a") as file:
            print(json.dumps({"kind": kind, "run": self.run, "machine": machine(), **row}), file=file)

    def latest(self, kind, **wanted):
        """The rows of a kind that have these values."""
        rows = map(json.loads, self.file.read_text().splitlines() if self.file.exists() else [])
        by_key = {tuple(row[field] for field in KEYS[kind]): row for row in rows if row["kind"] == kind}
        return [row for row in by_key.values() if wanted.items() <= row.items()]
