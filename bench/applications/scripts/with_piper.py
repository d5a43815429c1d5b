"""Speaks with piper. The voice's noise is off, so that each run gives the same sound."""

from harness import make_parser, serve
from piper import PiperVoice, SynthesisConfig
from texts import SENTENCES

if __name__ == "__main__":
    voice = PiperVoice.load(next(make_parser().parse_args().model.glob("*.onnx")))
    steady = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    serve(
        lambda text: [chunk.audio_float_array for chunk in voice.synthesize(text, steady)],
        ["Good morning, and welcome.", "No.", SENTENCES[0], " ".join(SENTENCES[1:4])],
    )
