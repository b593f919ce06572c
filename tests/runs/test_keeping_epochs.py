"""Which epoch and stage are kept, if validation has too few photos to rank them."""

from tfscst.config.loading import load_config
from tfscst.runs.state import StageResult, best_stage, tolerance_for


def result_of(ciders, photos, name="pretrained", first_epoch=0):
    config = load_config(name, {"data.path": "birds"})
    tolerance = tolerance_for(photos, config.stages["xe"], config)
    result = StageResult(monitor="CIDEr", tolerance=tolerance)
    for epoch, cider in enumerate(ciders, first_epoch):
        result.add_epoch(epoch, {"CIDEr": cider})
    return result


def test_few_photos_do_not_throw_training_away():
    assert result_of([2.0, 1.0, 1.2], photos=2).best_epoch == 2
    assert result_of([2.0, 1.0, 1.2], photos=200).best_epoch == 0
    assert result_of([2.0, 1.0, 1.2], photos=2, name="att2all").best_epoch == 0


def test_a_slow_decline_is_measured_from_the_top():
    assert result_of([1.0, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5], photos=16).best_epoch == 3


def test_the_pretrained_captioner_stops_after_its_loss_rises_and_may_keep_that_epoch():
    stage = load_config("pretrained", {"data.path": "birds"}).stages["xe"]
    result, ended = StageResult(monitor="CIDEr"), []
    for epoch, loss in enumerate([2.0, 2.5, 2.2, 2.3]):  # the untrained weights' does not count
        result.add_epoch(epoch, {"CIDEr": epoch, "loss": loss})
        result = StageResult.model_validate_json(result.model_dump_json())  # as when it resumes
        ended.append(result.is_over(stage))
    assert (ended, result.best_epoch) == ([False, False, False, True], 3)
    assert not result.is_over(stage.model_copy(update={"stop_when_loss_rises": False}))


def test_a_later_stage_is_kept_unless_it_is_clearly_worse():
    def kept(cider):
        return best_stage(
            {"xe": result_of([1.0], 16), "scst": result_of([cider], 16, first_epoch=1)}
        )

    assert [kept(0.8), kept(0.7)] == ["scst", "xe"]


def test_an_early_rise_of_the_loss_does_not_end_a_decoder_that_cannot_write_yet():
    stage = load_config("small", {"data.path": "birds"}).stages["xe"]

    def kept_and_last(least_epochs):
        result = StageResult(monitor="loss", least_epochs=least_epochs)
        losses = iter([4.63, 4.56, 4.53, 4.55, 4.59, 4.57, 4.56, 4.58, 4.6, 4.7])
        while not result.is_over(stage):
            result.add_epoch(result.epochs + 1, {"loss": next(losses)})
        return result.best_epoch, result.epochs

    assert [kept_and_last(0), kept_and_last(6)] == [(3, 5), (7, 9)]
