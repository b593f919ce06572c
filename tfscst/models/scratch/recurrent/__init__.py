"""The LSTM decoders, and HSG's teacher and student."""
