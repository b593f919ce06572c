"""Uses a trained model: captions, scores, reports, packs and exports."""
