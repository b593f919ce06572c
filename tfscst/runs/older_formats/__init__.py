"""Opens what earlier versions stored. No other code knows how their formats differ.

Run format 1: arrays have no hash, there is no training summary, and the tokenizer splits `<unk>`
    (folders.py). Layers in a list are named `0`, `1` and so on (weights.py). The config names no
    rules (settings.py), so annotations and pixels are read by the first (reading.py, pixels.py).
Run formats 1 and 2: commands use the last stage, not the best (folders.py). Data is read and split
    by the first rules, and the split is not stored (reading.py, splitting.py).
Run format 2 and packed format 1: the summary holds the features of single photos (folders.py),
    and the card says so (cards.py).
Older caches: shards have no checksums, and runs of format 2 kept their records there (caches.py).
"""
