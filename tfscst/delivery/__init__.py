"""What is done with a trained model: captioning, evaluating, and handing it over."""
