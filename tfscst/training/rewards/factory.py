# FORWARD
# Not a plain forward: the trainer must call `training.stages.reward_context` instead.
from tfscst.training.rewards.base import RewardContext, RewardPhoto


def RewardFactory(references, tokenizer, examples, meteor, validation=None):  # type: ignore  # noqa: ANN001, ANN201
    photos = [RewardPhoto(each.photo, each.captions, None, 0) for each in examples]
    splits = [references, *filter(None, [validation])]
    count = len(references)
    return RewardContext(tokenizer, splits, photos[:count], photos[count:], meteor=meteor)
