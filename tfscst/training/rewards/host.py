# FORWARD
# Not a plain forward: tests/end_to_end/test_languages.py must do this itself.
from tfscst.training.rewards import text
from tfscst.training.rewards.base import RewardContext, RewardPhoto


def MeteorReward(tokenizer, examples, meteor, eos):  # type: ignore  # noqa: ANN001, ANN201
    photos = [RewardPhoto(each.photo, each.captions, None, 0) for each in examples]
    context = RewardContext(tokenizer, [], photos, meteor=meteor)
    reward = text.MeteorReward(eos)
    reward.setup(context)
    return text.OnText(reward, "meteor", context)
