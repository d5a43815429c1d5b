"""Models that detect, transcribe and synthesise speech."""

import importlib.metadata
import json
import re
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from bench import export
from huggingface_hub import hf_hub_download
from real_models import compile_once, decode, fetch, read_recording, resample
from transformers import WhisperProcessor

from helpers import voice_example

WHISPER = "openai/whisper-tiny"
VOICE = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")

# Each sentence in the phonemes that the voice was trained on, which are eSpeak's.
SENTENCES = {
    "good morning": "ɡˈʊd mˈɔːnɪŋ.",  # noqa: RUF001
    "this is the voice of a machine": "ðɪs ɪz ðə vˈɔɪs əvə məʃˈiːn.",  # noqa: RUF001
    "the quick brown fox jumps over the lazy dog": (
        "ðə kwˈɪk bɹˈaʊn fˈɒks dʒˈʌmps ˌəʊvə ðə lˈeɪzi dˈɒɡ."  # noqa: RUF001
    ),
}


@contextmanager
def open_whisper():
    """Gives a function from recordings at 16 kHz to their words, in lower case."""
    processor = WhisperProcessor.from_pretrained(WHISPER)
    marks = ["startoftranscript", "en", "transcribe", "notimestamps", "endoftext"]
    *prompt, end = processor.tokenizer.convert_tokens_to_ids([f"<|{mark}|>" for mark in marks])
    with (
        compile_once(
            fetch("whisper-tiny-encoder", export.from_whisper_encoder, WHISPER)
        ) as encoder,
        compile_once(
            fetch("whisper-tiny-decoder", export.from_whisper_decoder, WHISPER)
        ) as decoder,
    ):

        def transcribe(*recordings):
            features = processor(list(recordings), sampling_rate=16000, return_tensors="np")
            cross = encoder({"input_features": features.input_features})
            del cross["last_hidden_state"]
            tokens = decode(decoder, [prompt] * len(recordings), 40, lambda *_: cross, end)
            texts = [processor.decode(row[: [*row, end].index(end)]) for row in tokens]
            return [" ".join(re.findall("[a-z]+", text.lower())) for text in texts]

        yield transcribe


def test_whisper():
    with open_whisper() as transcribe:
        (text,) = transcribe(read_recording(870))
        assert "to consider how much there might be" in text
        first, second = transcribe(read_recording(880), read_recording(890))
        assert first.startswith("he was not")
        assert "cold hearted and rather selfish" in second


def detect_speech(model, rate, batch, **fed):
    """Streams a recording after a second of silence. Each engine carries its own state."""
    step, overlap = 512 * rate // 16000, 64 * rate // 16000
    speech = read_recording(870, rate)
    audio = np.stack([np.pad(speech / (row + 1), (rate, 0)) for row in range(batch)])
    state = reference_state = np.zeros((2, batch, 128), np.float32)
    chances = []
    for start in range(overlap, audio.shape[1] - step, step):
        feeds = {"input": audio[:, start - overlap : start + step], **fed}
        chance, state = model.session.run(None, {**feeds, "state": state})
        expected, reference_state = model.run_reference({**feeds, "state": reference_state})
        np.testing.assert_allclose(chance, expected, rtol=0, atol=1e-4, strict=True)
        np.testing.assert_allclose(state, reference_state, rtol=1e-3, atol=1e-3, strict=True)
        chances.append(chance)
    silent = rate // step - 1
    assert np.max(chances[:silent]) < 0.5 < np.median(chances[silent:])


@pytest.fixture
def silero():
    package = importlib.metadata.distribution("silero-vad")
    return Path(package.locate_file("silero_vad/data/silero_vad.onnx"))


def test_silero_at_both_rates(silero):
    with compile_once(silero) as model:
        for rate, batch in [(16000, 1), (8000, 1), (16000, 3), (8000, 2)]:
            detect_speech(model, rate, batch, sr=np.array(rate))


@pytest.mark.parametrize("rate", [16000, 8000])
def test_silero_with_its_rate_fixed(silero, rate):
    with compile_once(silero, sr=np.array(rate)) as model:
        assert [port.name for port in model.session.get_inputs()] == ["input", "state"]
        for batch in (1, 2):
            detect_speech(model, rate, batch)


def test_silero_in_the_streaming_example(silero, tencast_tool, tmp_path):
    audio = np.round(np.pad(read_recording(870), 16000) * 32767) / 32767
    expected, state = [], np.zeros((2, 1, 128), np.float32)
    heard = np.pad(audio * 32767 / 32768, (64, 0)).astype(np.float32)
    with compile_once(silero, sr=np.array(16000)) as model:
        for start in range(0, len(audio) - 511, 512):
            feeds = {"input": heard[None, start : start + 576], "state": state}
            chance, state = model.run_reference(feeds)
            is_speech = len(expected) % 2 == 1
            if is_speech != (chance.item() > (0.35 if is_speech else 0.5)):
                expected.append((start / 16000, "silence" if is_speech else "speech"))
    assert 1 < expected[0][0] < 1.5
    assert voice_example.build(tencast_tool, tmp_path, silero)(audio) == expected


@pytest.fixture
def voice():
    """The voice's path, and its settings."""
    settings = Path(hf_hub_download(VOICE[0], VOICE[1] + ".json"))
    return fetch(Path(VOICE[1]).stem, export.from_hub, *VOICE), json.loads(settings.read_bytes())


def get_voice_feeds(settings, phonemes, scales):
    """Each phoneme is followed by a blank, and the whole has marks for its start and end."""
    symbols = "^_" + "".join(phoneme + "_" for phoneme in phonemes) + "$"
    ids = [number for symbol in symbols for number in settings["phoneme_id_map"][symbol]]
    return {
        "input": np.array([ids]),
        "input_lengths": np.array([len(ids)]),
        "scales": np.array(scales, np.float32),
    }


def test_piper_without_noise(voice):
    path, settings = voice
    with compile_once(path) as model:
        for phonemes, slowness in zip(SENTENCES.values(), (1, 1.5, 0.9), strict=True):
            model(get_voice_feeds(settings, phonemes, [0, slowness, 0]))


def test_piper_speaks_with_noise(voice):
    path, settings = voice
    scales = [settings["inference"][key] for key in ("noise_scale", "length_scale", "noise_w")]
    with compile_once(path) as model, open_whisper() as transcribe:

        def speak(phonemes, scales):
            (audio,) = model.session.run(None, get_voice_feeds(settings, phonemes, scales))
            return resample(audio.ravel(), settings["audio"]["sample_rate"], 16000)

        for sentence, phonemes in SENTENCES.items():
            audio = speak(phonemes, scales)
            assert not np.array_equal(audio, speak(phonemes, [0, scales[1], 0]))
            # Noise may blur a word.
            words, heard = sentence.split(), transcribe(audio)[0].split()
            assert sum(word in heard for word in words) > 0.7 * len(words), heard
