"""Turns a stage's settings into its reward."""

from copy import copy

from tfscst.config.stages import PolicyGradientSettings, Stage
from tfscst.evaluation.meteor import Meteor
from tfscst.rewards.bleu import Bleu
from tfscst.rewards.cider import CiderD
from tfscst.rewards.host import FunctionReward, MeteorReward
from tfscst.rewards.rouge import RougeL
from tfscst.rewards.tokens import Reward
from tfscst.rewards.weighted import WeightedSum
from tfscst.support.importing import import_callable
from tfscst.training.corpus import Corpus


class Rewards:
    """A run's stages share CIDEr's document frequencies, and METEOR's process."""

    def __init__(self, corpus: Corpus, meteor: Meteor) -> None:
        self._corpus, self._meteor, self._cider = corpus, meteor, CiderD(corpus.references)
        self._plain = WeightedSum([(1.0, self._cider)])

    def of(self, stage: Stage) -> Reward:
        """A stage that trains on no reward gets CIDEr-D, for its previews."""
        if not isinstance(stage, PolicyGradientSettings):
            return self._plain
        return WeightedSum((weight, self._term(it, stage)) for it, weight in stage.reward.items())

    def _term(self, name: str, stage: PolicyGradientSettings) -> Reward:
        vocabulary, examples = self._corpus.vocabulary, self._corpus.examples
        match name:
            case "cider":
                cider = copy(self._cider)
                cider.eos = stage.reward_eos
                return cider
            case "bleu":
                return Bleu(stage.bleu_smoothing, stage.reward_eos)
            case "rouge":
                return RougeL(stage.reward_eos)
            case "meteor":
                return MeteorReward(vocabulary, examples, self._meteor, stage.reward_eos)
        return FunctionReward(vocabulary, examples, import_callable(name, "reward"), name)
