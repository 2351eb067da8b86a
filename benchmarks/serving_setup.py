"""The model, the requests and the large log that the serving benchmark uses."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar, Literal

import numpy as np
from torch import nn

from shared.learning.learner import Examples
from shared.learning.networks.base import Architecture, Classifier
from shared.learning.networks.layers import PixelScaling, conv_unit
from shared.learning.recipes import FastRecipe
from shared.learning.supervised import NetworkLearner
from shared.models.bundle import Bundle, BundleRecord
from shared.models.onnx_session import open_session
from shared.models.runtimes.base import CHUNK_ROWS, MODEL_FILE
from victim_service.detectors.calibration import calibrate
from victim_service.ledger.accounts import Accounts, NewKey
from victim_service.ledger.charging import Charger, ScoredRequest
from victim_service.ledger.database import Database
from victim_service.policy import AnswerPolicy


class FourBlocks(Architecture):
    kind: Literal["four-blocks"] = "four-blocks"
    reads: ClassVar[str] = "image"

    def layers(self, inputs, classes):
        widths = zip((3, 32, 64, 128), (32, 64, 128, 128), strict=True)
        blocks = [nn.Sequential(conv_unit(a, b), nn.MaxPool2d(2)) for a, b in widths]
        return Classifier(
            PixelScaling(), nn.Sequential(*blocks, nn.Flatten(), nn.Linear(512, classes))
        )


def trained_model(dataset, folder):
    """Trained a little, because PRADA's cost depends on predictions being spread over classes."""
    if not BundleRecord.exists(folder):
        rng = np.random.default_rng(0)
        rows = slice(-15_000, -5000)
        examples = Examples.labelled(dataset.task, dataset.inputs[rows], dataset.labels[rows])
        NetworkLearner(FourBlocks(), FastRecipe(epochs=3)).fit(examples, rng).save_bundle(folder)
        calibrate(Bundle(folder), dataset.inputs[-5000:], dataset.labels[-5000:], 0)
    return Bundle(folder)


def bare_rate(model, images, cores):
    """Images a second with no server: the better of one session on all cores and one on each."""
    content = (model.folder / MODEL_FILE).read_bytes()
    chunks = [{"inputs": images[at : at + CHUNK_ROWS]} for at in range(0, len(images), CHUNK_ROWS)]
    rates = []
    for threads, callers in ((cores, 1), (1, cores)):
        session = open_session(content, threads)
        with ThreadPoolExecutor(callers) as pool:
            started = time.perf_counter()
            list(pool.map(session.run, [None] * len(chunks), chunks))
            rates.append(len(images) / (time.perf_counter() - started))
    return max(rates)


def fill_ledger(url, model, images, keys, queries):
    """Log `queries` single-image requests, spread evenly over new keys. Return their secrets."""
    secrets = [f"benchmark-key-{number}" for number in range(keys)]
    raw = model.probabilities(images)
    served = AnswerPolicy().apply(raw)
    rows = [(images[i].tobytes(), raw[i : i + 1], served[i : i + 1]) for i in range(len(images))]
    rng = np.random.default_rng(0)
    with Database.open(url) as database:
        ids = [Accounts(database).create(NewKey(name=s.replace("-", " ")), s).id for s in secrets]
        charger = Charger(database, lambda *_: False)
        for _ in range(queries // (10 * keys)):
            chosen = zip(ids * 10, rng.integers(len(rows), size=10 * keys), strict=True)
            charger.commit([ScoredRequest(key, "v2", None, *rows[i]) for key, i in chosen])
    return secrets
