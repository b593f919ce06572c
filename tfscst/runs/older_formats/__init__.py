"""Opens what earlier versions stored. Other code calls a function here, or reads a rule by name.

folders.py    Run format 1 has no hashes of arrays, and its tokenizer splits `<unk>`. Formats 1 and
              2 use the last stage, not the best. Format 2 and packed format 1 keep single photos
              in the training summary, and their cards say so.
settings.py   A stored config that lacks a setting gets the behaviour from before that setting.
reading.py    How data is read and split under `data.rules: 1`, which formats 1 and 2 have.
pixels.py     How photos are read under `encoder.pixel_rules` 1 (format 1) and 2 (format 2).
weights.py    Former names of weights, such as format 1's `0` and `1`, and former Keras configs.
caches.py     Shards without checksums, and the records that runs of format 2 kept in the cache.
"""
