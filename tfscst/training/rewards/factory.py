"""Turns a stage's settings into its reward."""

from collections.abc import Sequence
from copy import copy

from tfscst.config.stages import PolicyGradientSettings
from tfscst.data.examples import Example
from tfscst.support.importing import import_callable
from tfscst.text.metrics.meteor import Meteor
from tfscst.text.references import References
from tfscst.text.tokenizer import Tokenizer
from tfscst.text.vocabulary import Vocabulary
from tfscst.training.rewards.bleu import Bleu
from tfscst.training.rewards.cider import CiderD
from tfscst.training.rewards.host import FunctionReward, MeteorReward
from tfscst.training.rewards.outsized import OutsizedReferences
from tfscst.training.rewards.rouge import RougeL
from tfscst.training.rewards.scorer_words import OnScorerWords
from tfscst.training.rewards.tokens import Reward
from tfscst.training.rewards.weighted import WeightedSum


class RewardFactory:
    """Builds a run's rewards, which share CIDEr's document frequencies and METEOR's process.

    Args:
        references: the training split's.
        examples: the images that a batch's `example_id` indexes, for rewards that read text.
        validation: that split's references, whose ids include the training split's.

    Attributes:
        plain_cider: CIDEr-D alone, for the previews of stages that train on no reward.
    """

    def __init__(
        self,
        references: References,
        tokenizer: Tokenizer,
        examples: Sequence[Example],
        meteor: Meteor,
        validation: References | None = None,
    ) -> None:
        self._tokenizer, self._examples, self._meteor = tokenizer, examples, meteor
        self._word_ids, self._cider = validation or references, CiderD(references)
        self._outsized = OutsizedReferences([references, *filter(None, [validation])])
        self.plain_cider = WeightedSum([(1.0, self._on_words(self._cider))])

    def of(self, stage: PolicyGradientSettings) -> Reward:
        """Returns the weighted sum of the stage's rewards."""
        terms = stage.reward.items()
        return WeightedSum((weight, self._term(name, stage)) for name, weight in terms)

    def _term(self, name: str, stage: PolicyGradientSettings) -> Reward:
        tokenizer, examples = self._tokenizer, self._examples
        match name:
            case "cider":
                cider = copy(self._cider)
                cider.eos = stage.reward_eos
                return self._on_words(cider)
            case "bleu":
                return self._on_words(Bleu(stage.bleu_smoothing, stage.reward_eos))
            case "rouge":
                return self._on_words(RougeL(stage.reward_eos))
            case "meteor":
                return MeteorReward(tokenizer, examples, self._meteor, stage.reward_eos)
        return FunctionReward(tokenizer, examples, import_callable(name, "reward"), name)

    def _on_words(self, reward: Reward) -> Reward:
        """Fits a reward on word ids to the decoder's ids, if those are not words already."""
        reward = self._outsized.completing(reward)
        if isinstance(self._tokenizer, Vocabulary):
            return reward
        return OnScorerWords(reward, self._tokenizer, self._word_ids)
