from tests.stand_in.decoder import build as tiny_gpt2  # noqa: F401
