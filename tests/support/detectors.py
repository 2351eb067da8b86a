"""Driving a detector by hand."""


def feed(detector, features, scores, size):
    return [
        alarm
        for start in range(0, len(features), size)
        for alarm in detector.observe(features[start : start + size], scores[start : start + size])
    ]
