"""The shipped mark beside one that varies smoothly with the input, where tracing is hardest.

A smooth mark gives a fair sign to each class and each of the input's principal components, and
moves a logit by their sum, so that near inputs move alike. Both marks are equally large, and have
no coin. Each figure is the guilty key's z, of which 6.44 names one key in 1,000 at 10⁻⁶.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.special import softmax
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

sys.path.insert(0, str(Path(__file__).parents[1]))  # Opacus installs a `benchmarks` of its own.

from attacker_client.extraction.loop import PrivilegedInputs
from attacker_client.extraction.running import Caches, copy_taught_by
from attacker_client.extraction.settings import AttackSettings
from benchmarks import extraction
from benchmarks.real_victims import looked_up
from benchmarks.runs import Lab, spread
from benchmarks.tracing import Teacher
from mexmi_lab.tracing.evidence import leanings_of
from shared.protocols.answers import Answers
from shared.randomness import stream
from victim_service.policy.mark import Mark

QUERIES, COMPONENTS = 1000, 128
THIEF = {"budget": QUERIES, "learners": ["encoders", "kernels"]}


def bases(case):
    """For each mark, how much of each sign every pool row gets."""
    inputs = case.pool.inputs

    def smooth(features):
        components = PCA(COMPONENTS, whiten=True, random_state=0)
        return normalize(components.fit_transform(features.astype(np.float32)))

    return {
        "shipped": np.eye(len(inputs), dtype=np.float32),
        "smooth in words or pixels": smooth(case.spec.features(inputs)),
        "smooth in the thief's encoder": smooth(case.frozen[0].encode(case.spec, inputs)),
    }


def z_of(basis, leanings, signs):
    stakes = basis.T @ leanings
    return float((stakes * signs).sum() / np.linalg.norm(stakes))


def traced(case, basis, seed):
    """z when the copy shows scores and when it shows labels, and the labels that the mark moved."""
    pool, clean, asked = case.pool, case.predict(case.pool.inputs), []
    signs = stream(seed, "signs").choice([-1, 1], (basis.shape[1], clean.shape[1]))
    marked = softmax(np.log(clean + 1e-30) + Mark().size * basis @ signs, axis=1)
    rows_of = looked_up(pool, np.arange(len(pool)))

    def answer(inputs):
        asked.extend(rows := rows_of(inputs))
        return Answers.served(marked[rows].astype(np.float32), 5, 3, False)

    settings = AttackSettings.of("mexmi-plus", THIEF, seed=seed)
    caches = Caches(case.scratch / "checkpoints", case.encoders.folder)
    copy = copy_taught_by(Teacher(answer), pool, settings, PrivilegedInputs(), caches)
    says, best = copy.probabilities(pool.inputs[asked]), Answers.best_of(clean[asked], 5)
    found = []
    for shown in (says, np.eye(says.shape[1])[says.argmax(axis=1)]):
        leanings = np.zeros(says.shape)
        on_best = leanings_of(best.scores, np.take_along_axis(shown, best.labels, axis=1))
        np.put_along_axis(leanings, best.labels, on_best, axis=1)
        found.append(z_of(basis[asked], leanings, signs))
    return *found, (marked.argmax(axis=1) != clean.argmax(axis=1)).mean()


def options(parser):
    extraction.options(parser)
    parser.set_defaults(victims=["distilbert", "flowers-head", "e5-head"])


def main():
    for case in extraction.cases(Lab(__doc__, options)):
        for name, basis in bases(case).items():
            scores, labels, moved = zip(*(traced(case, basis, s) for s in case.seeds), strict=True)
            print(
                f"  {name:<32}z {spread(scores, 1)} from scores, {spread(labels, 1)} from labels; "
                f"{spread(moved)}% of labels moved",
                flush=True,
            )


if __name__ == "__main__":
    main()
