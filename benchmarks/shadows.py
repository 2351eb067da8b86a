"""MExMI's Theorem 1 and its two assumptions, measured on a prepared scenario's victim.

Shadows of each kind are trained for different lengths. For each one this measures:
  loss gap     the victim's training loss minus the shadow's
  output bias  the distance between their mean top three probabilities on their own training rows
  quality      the balanced accuracy of the shadow's classifier on the victim's answers
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from scipy import stats

from attacker_client.client.oracle import Answered
from attacker_client.extraction.settings import AttackSettings
from attacker_client.scorers import ScorerContext
from attacker_client.scorers.shadow import Shadow, top_three
from mexmi_lab.cli.tables import print_table
from mexmi_lab.preparation.donors import donor_for
from mexmi_lab.preparation.truth import Origin, Truth
from shared.datasets.pool import Pool
from shared.learning.networks import default_network
from shared.learning.recipes import FastRecipe
from shared.learning.supervised import NetworkLearner
from shared.models.bundle import Bundle
from shared.protocols.answers import Answers
from shared.randomness import stream
from victim_service.policy import AnswerPolicy

ROWS = 1000
STEPS = (30, 80, 200, 400)
KINDS = ("none", "augmented", "transferred")


def by_class(probabilities, labels):
    """For each class: its share a, its loss term l, and its mean log top probability."""
    classes = probabilities.shape[1]
    logs = np.log(np.maximum(probabilities, 1e-12))
    counts = np.maximum(np.bincount(labels, minlength=classes), 1)
    losses = -np.bincount(labels, logs[np.arange(len(labels)), labels], classes) / len(labels)
    return counts / len(labels), losses, np.bincount(labels, logs.max(axis=1), classes) / counts


def correlation(name, x, y):
    found = stats.pearsonr(x, y)
    low, high = found.confidence_interval()
    print(f"{name:<64} r = {found.statistic:+.2f} ({low:+.2f} to {high:+.2f}), n = {len(x)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prepared", type=Path, help="a folder that `mexmi prepare` wrote")
    parser.add_argument("--data", type=Path, help="where the foreign data set lies, for the donor")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    truth, pool = Truth.read(options.prepared / "truth"), Pool.read(options.prepared / "pool")
    victim = Bundle(options.prepared / "victim", options.threads)
    answers = AnswerPolicy().apply(victim.probabilities(pool.inputs))
    own = victim.probabilities(truth.victim_inputs)
    shares, losses, confidence = by_class(own, truth.victim_labels)

    rows = stream(options.seed, "initial").permutation(len(pool))[:ROWS]
    initial = Answered(pool.inputs[rows], rows, answers[rows])
    transferred = AttackSettings(budget=ROWS, scorer=Shadow(few_shot="transferred"))
    donor = donor_for(transferred, options.prepared, options.data)
    network = default_network(pool.task.inputs)
    table, predicted, observed = [], [], []
    for kind in KINDS:
        for steps in STEPS:
            learner = NetworkLearner(network, FastRecipe(epochs=1, min_steps=steps))
            start = ScorerContext(pool, initial, Answers.join([]), learner, options.seed, donor)
            judge = Shadow(few_shot=kind).build(start)
            outputs = judge.training_outputs
            _, its_losses, its_confidence = by_class(outputs, initial.answers.labels[:, 0])
            predicted += list((losses - its_losses) / shares)
            observed += list(its_confidence - confidence)
            bias = np.linalg.norm(top_three(own).mean(axis=0) - top_three(outputs).mean(axis=0))
            called = judge.of_victim(answers).is_member
            rates = [called[truth.pool_origins == origin].mean() for origin in Origin]
            quality = [(rates[Origin.MEMBER] + 1 - rate) / 2 for rate in rates[1:]]
            table.append([kind, steps, losses.sum() - its_losses.sum(), bias, *quality])

    headings = ["Few-shot", "Steps", "Loss gap", "Bias", "Quality, same", "Quality, foreign"]
    print_table(headings, [[*row[:2], *(f"{value:.3f}" for value in row[2:])] for row in table])
    gap, bias, same, foreign = np.array([row[2:] for row in table]).T
    correlation("Theorem 1: loss gap / share against confidence gap, by class", predicted, observed)
    correlation("Size of the loss gap against output bias", np.abs(gap), bias)
    correlation("Output bias against quality, same-distribution non-members", bias, same)
    correlation("Output bias against quality, foreign non-members", bias, foreign)


if __name__ == "__main__":
    main()
