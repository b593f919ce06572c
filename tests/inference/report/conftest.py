from pathlib import Path

import pytest
from PIL import Image

from tfscst.data.examples import Example
from tfscst.inference.report.evaluated import Evaluated, StageCaptions

SCRIPT = "</script><script>document.title = 'ran'</script><img src=x onerror='alert(1)'>"
# A photo's name, its references, and its captions by XE and by SCST.
PHOTOS = [
    ("water/river.png", ["A river in a wood.", "A wide river"], "a road", "a river in a wood"),
    ("water/lake.png", ["A café by a still lake."], "a café by a still lake", "a road"),
    ("land/<b>.png", ["Two grey houses stand there.", SCRIPT], "two houses", "=1+1"),
    ("land/10.png", ["A road through dry fields."], "a road", "a road"),
    ("land/9.png", ["طريق بين الأشجار الكثيفة"], SCRIPT, "طريق بين الأشجار"),
]


@pytest.fixture
def evaluated(tmp_path):
    """Five photos in two folders, with captions by two stages."""
    examples = []
    for index, (name, references, *_) in enumerate(PHOTOS):
        (photo := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 30), (50 * index, 90, 160)).save(photo)
        examples.append(Example(Path(name).stem, photo, name, "val", references))
    stages = []
    for column, stage in enumerate(["xe", "scst"], start=2):
        captions = [photo[column] for photo in PHOTOS]
        written = StageCaptions(
            stage,
            captions,
            texts=[f"{text}." for text in captions],
            confidences=[0.9, 0.3, 0.4, 0.1, 0.7],
            unfamiliar=[False, True, False, False, False],
        )
        stages.append(written)
    scores = {"beam": 1, "signature": "tokenizer=ptb", "vocabulary_used": 1234}
    return Evaluated(
        model="runs/<i>", split="val", examples=examples, stages=stages, stage="scst", scores=scores
    )
