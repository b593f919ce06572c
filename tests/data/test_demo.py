import json

from tfscst.data import demo


def test_a_caption_is_right_if_it_names_each_figures_colour_and_shape(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "_SPLITS", {"train": 2013})
    monkeypatch.setattr(demo, "_draw", lambda *_: demo.Image.new("RGB", (1, 1)))
    monkeypatch.setattr(demo, "_describe", lambda scene, _: [list(each) for each in scene.figures])
    images = json.loads((demo.demo_folder(tmp_path) / "dataset_demo.json").read_text())["images"]
    assert images[2012]["sentences"][0]["raw"] == [
        ["large", "green", "square"],
        ["large", "red", "cross"],
        ["large", "yellow", "square"],
    ]
    for caption, is_right in {
        "A red plus sign, a big yellow box and a green square on grey": True,
        "a green square and a red cross": False,
        "a green square and a red cross and a square": False,
        "a green cross and a red square and a yellow square": False,
        "a green square and a red cross and a yellow square and a red cross": False,
    }.items():
        assert demo.share_named_rightly({"scene-2012.png": caption}) == is_right
