"""PRADA one query at a time in plain NumPy: the reference for the tests and the benchmark."""

from collections import Counter

import numpy as np
from scipy import stats

from victim_service.detectors.prada import WINDOW


class PlainPrada:
    """For streams without repeats that fit in one period."""

    def __init__(self):
        self.statistics = []
        self._stored = {}
        self._admissions = {}
        self._thresholds = {}
        self._history = []
        self._measured = Counter()

    def observe(self, vector, label):
        point = vector.astype(np.float32)  # Holds pixel differences exactly, at half the traffic.
        if label in self._stored:
            differences = self._stored[label] - point
            squared = np.einsum("ij,ij->i", differences, differences)
            distance = np.linalg.norm(differences[squared.argmin()].astype(np.float64))
            self._history.append((label, distance))
            self._measured[label] += 1
            if distance > self._thresholds[label]:
                self._admit(point, label, distance)
        else:
            self._stored[label] = point[None]
            self._admissions[label], self._thresholds[label] = [0.0], 0.0
            self._history.append((None, None))
        if len(self._history) % 10 == 1:
            self._test()

    def _admit(self, point, label, distance):
        self._stored[label] = np.vstack([self._stored[label], point])
        admissions = self._admissions[label]
        admissions.append(distance)
        spread = np.mean(admissions) - np.std(admissions)
        self._thresholds[label] = max(self._thresholds[label], spread)

    def _test(self):
        usable = {label for label, count in self._measured.items() if count >= 10}
        distances = np.array([d for label, d in self._history[-WINDOW:] if label in usable])
        if len(distances) > 100:
            distances = distances[np.abs(distances - distances.mean()) < 3 * distances.std()]
        if len(distances) > 100:
            self.statistics.append(stats.shapiro(distances).statistic)
