"""The kinds of model that people deploy, each trained here and served by a small V2 service."""

import json
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize

from shared.learning.pretrained import image_model, library
from shared.protocols import tensors
from shared.protocols.answers import Answers
from tests.support.fake_api import fake_api

E5, RESNET = "intfloat/e5-small-v2", "timm/resnet18.a1_in1k"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def head_on(encoder):
    def train(data, rows, encoders):
        spec = data.task.inputs
        vectors = encoders.remembering(encoder, spec, data.inputs).encode(spec, data.inputs)
        vectors = normalize(vectors - vectors[:rows].mean(axis=0))
        head = LogisticRegression(alpha=0.01, max_iter=500).fit(vectors[:rows], data.labels[:rows])
        return head.predict_proba(vectors)

    return train


def tf_idf(data, rows, _):
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(alpha=0.05, max_iter=500))
    return model.fit(data.inputs[:rows], data.labels[:rows]).predict_proba(data.inputs)


@torch.no_grad()
def distilbert(data, *_):
    transformers = library("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(SENTIMENT)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(SENTIMENT)
    found = np.empty((len(data.inputs), 2), np.float32)
    for rows in np.array_split(np.argsort([len(text) for text in data.inputs]), 200):
        tokens = tokenizer(list(data.inputs[rows]), padding=True, return_tensors="pt")
        found[rows] = model(**tokens).logits.softmax(dim=1)
    return found


def fine_tuned(data, rows, _):
    """ResNet-18 whole: four epochs of AdamW in one cycle, with mirroring."""
    torch.manual_seed(0)
    model, batches = image_model(RESNET, len(data.task.classes)), -(-rows // 32)
    network, labels = model.network, torch.tensor(data.labels[:rows])
    optimiser = torch.optim.AdamW(network.parameters())
    cycle = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.002, total_steps=4 * batches)
    for chosen in (part for _ in range(4) for part in torch.randperm(rows).chunk(batches)):
        pixels = torch.tensor(model.pixels.of(data.inputs[chosen.numpy()]))
        pixels = torch.where(torch.rand(len(chosen), 1, 1, 1) < 0.5, pixels.flip(3), pixels)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network.train()(pixels), labels[chosen]).backward()
        optimiser.step()
        cycle.step()
    with torch.no_grad():
        parts = np.array_split(data.inputs, len(data.inputs) // 32)
        logits = [network.eval()(torch.tensor(model.pixels.of(part))) for part in parts]
    return torch.cat(logits).softmax(dim=1).numpy()


def trees(model):
    def train(data, rows, _):
        vectors = data.task.inputs.vectors(data.inputs)
        return model().fit(vectors[:rows], data.labels[:rows]).predict_proba(vectors)

    return train


def _xgboost():
    from xgboost import XGBClassifier

    return XGBClassifier(n_jobs=1)


@dataclass(frozen=True)
class Victim:
    data: str
    kind: str
    rows: int
    """It is trained on the first rows of the training file."""
    train: object
    """Gives its probabilities for every row of the data set."""
    unseen: int | None = None
    gives_everything: bool = False
    """Otherwise it gives the top five classes, to three decimals."""


VICTIMS = {
    "distilbert": Victim("sst2", "text", 0, distilbert),
    "e5-head": Victim("banking77", "text", 5000, head_on(E5)),
    "tf-idf": Victim("banking77", "text", 3000, tf_idf, gives_everything=True),
    "flowers-head": Victim("flowers", "image", 1200, head_on(RESNET)),
    "caltech-head": Victim("caltech101", "image", 3000, head_on(RESNET)),
    "flowers-tuned": Victim("flowers", "image", 1200, fine_tuned),
    "xgboost": Victim("adult", "table", 3000, trees(_xgboost), 3000),
    "forest": Victim(
        "adult", "table", 3000, trees(lambda: RandomForestClassifier(50, random_state=0)), 3000
    ),
}


def looked_up(data, probabilities):
    """Answers are looked up, so that a benchmark's time is the attacker's."""
    spec = data.task.inputs
    row_of = {name: row for row, name in enumerate(spec.fingerprints(data.inputs).tolist())}
    return lambda inputs: probabilities[[row_of[n] for n in spec.fingerprints(inputs).tolist()]]


@contextmanager
def served(task, predict, gives_everything=False):
    """Yield its URL."""
    shown = (len(task.classes), 9) if gives_everything else (5, 3)

    def respond(request):
        if request.method == "GET":
            return 200, {"name": "victim", "extensions": ["binary_tensor_data"]}, {}
        _, given = tensors.decode(
            request.body, request.headers.get(tensors.LENGTH_HEADER), "inputs"
        )
        found = predict(task.inputs.from_tensors(given))
        answers = Answers.served(found.astype(np.float32), *shown, False)
        outputs = {"labels": answers.labels, "scores": answers.scores}
        return 200, json.loads(tensors.encode({}, "outputs", outputs, ())[0]), {}

    with fake_api(respond) as (url, _):
        yield f"{url}/v2/models/victim"
