"""BLEU, ROUGE-L, CIDEr and METEOR, as the COCO scorer reports them. No TensorFlow."""
