# FC-15K on COCO, as in Rennie et al. 2017.
#
#   python -m tfscst.fit configs/coco/fc15k.yaml --data dataset_coco.json --images COCO_FOLDER
#   tfscst evaluate RUN --split test --beam auto
#
# The paper's CIDEr, NOT measured here: 96.1 after XE, and 106.6 after SCST.
# That is on Karpathy's test split, with beam search, and the best of four seeds (its table 4).
#
# Departures from the paper:
# - ResNet-101 has torchvision's weights, not the authors'.
# - The tokenizer is the COCO scorer's, so the vocabulary need not have the paper's 10,096 words.
# - Features are rounded to float16.
# - Batch sizes, dropout, gradient clipping, five samples an image, the limit of 20 words, and the
#   number of epochs are ours: the paper does not give them.
# - The curriculum starts at one sampled word, and all of an image's samples share one prefix.
# - The LSTM's first weights favour a long memory (docs/methods.md).
# - We take its "odd layers" of conv4 and conv5 to be the outputs of the odd residual blocks.
extends: fc2k.yaml
encoder: {layers: stacked}
