"""`tfscst review`: a page on which a person accepts or corrects captions."""
