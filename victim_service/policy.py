"""How much of the model's output a caller gets to see."""

from pydantic import Field, PositiveInt

from shared.answers import Answers, Floats
from shared.config import StrictModel


class AnswerPolicy(StrictModel):
    top_k: PositiveInt = 5
    decimals: int = Field(3, ge=0, le=9)
    label_only: bool = False

    def apply(self, probabilities: Floats) -> Answers:
        best = Answers.best_of(probabilities, self.top_k)
        if self.label_only:
            return best.label_only()
        return Answers(best.labels, best.scores.round(self.decimals))
