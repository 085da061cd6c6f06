"""Translations: transcriptions in English, whatever was spoken."""

from functools import partial

from jird.openai import transcriptions

create = partial(transcriptions.create, translate=True)
