"""What an attacker builds from its settings and its pool: features, and the learner of its copy."""

from functools import cached_property

from attacker_client.extraction.settings import AttackSettings
from attacker_client.strategies.relevance import rows_compared
from shared.datasets.pool import Pool
from shared.learning.distillation import Distillation, SelfTraining
from shared.learning.encoder_cache import EncoderCache
from shared.learning.ensemble import Ensemble
from shared.learning.fine_tuning import FineTuning
from shared.learning.learner import Learner
from shared.learning.mixmatch import MixMatch
from shared.learning.portfolio import Portfolio
from shared.learning.pseudo_labelling import PseudoLabelling
from shared.learning.stacking import Stack
from shared.learning.supervised import NetworkLearner
from shared.modalities import InputKind, Inputs
from shared.models.feature_maps import FeatureKind, FeatureMap, mean_similarities
from shared.protocols.answers import Floats
from shared.randomness import stream

PLAIN_FEATURES: dict[InputKind, tuple[FeatureKind, ...]] = {
    "image": ("edges",),
    "text": ("words", "characters"),
    "table": ("cells",),
}
_ROWS_FOR_STATISTICS = 5000


class Toolkit:
    def __init__(self, settings: AttackSettings, pool: Pool, cache: EncoderCache) -> None:
        self._settings = settings
        self._pool = pool
        self._cache = cache
        self._spec = pool.task.inputs
        self._names = settings.encoders_for(self._spec.kind)

    def similarity(self, first: Inputs, second: Inputs) -> Floats:
        return mean_similarities(self._encoded or self._plain[:1], first, second)

    @cached_property
    def learner(self) -> Learner:
        settings = self._settings
        learner = self._portfolio() if settings.distil else self._network()
        return Ensemble(learner, settings.ensemble) if settings.ensemble > 1 else learner

    def _portfolio(self) -> Portfolio:
        settings, chosen = self._settings, self._settings.learners_for(self._spec.kind)
        slow = [self._network()] if "network" in chosen else []
        if "fine-tuning" in chosen:
            slow.append(FineTuning(self._encoded, settings.effort, self._names, self._cache))
        features = self._encoded
        # On photographs of many rare classes, neighbours validate well and then do harm.
        if self._spec.kind == "text":
            features += tuple(each.among(self._sample) for each in self._encoded)
        features += self._plain if "kernels" in chosen else ()
        stack = Stack(features, with_trees="trees" in chosen) if features else None
        return Portfolio(stack, tuple(slow))

    def _network(self) -> Learner:
        settings = self._settings
        learner = settings.supervised_learner(self._spec)
        if not isinstance(learner, NetworkLearner):
            return PseudoLabelling(learner) if settings.boost or settings.distil else learner
        if distil := settings.distil:
            return SelfTraining(
                Distillation(learner, distil.temperature, settings.effort),
                distil.self_training,
                distil.self_training_on_labels,
            )
        return MixMatch(learner) if settings.boost else learner

    @cached_property
    def _encoded(self) -> tuple[FeatureMap, ...]:
        rows = rows_compared(self._pool)
        encoders = (self._cache.remembering(name, self._spec, *rows) for name in self._names)
        return tuple(FeatureMap.fit("encoder", self._spec, self._sample, each) for each in encoders)

    @cached_property
    def _plain(self) -> tuple[FeatureMap, ...]:
        kinds = PLAIN_FEATURES[self._spec.kind]
        return tuple(FeatureMap.fit(kind, self._spec, self._sample) for kind in kinds)

    @property
    def _sample(self) -> Inputs:
        rows = stream(0, "statistics").permutation(len(self._pool))
        return self._pool.inputs[rows[: self._pool.affordable(_ROWS_FOR_STATISTICS)]]
