"""From a user's files to texts and chats."""

from jird.documents.files import DataError
from jird.train.data.chats import Chat
from jird.train.data.corpus import Corpus, DataFile, describe_data, read_corpus
from jird.train.data.validation import split

__all__ = ["Chat", "Corpus", "DataError", "DataFile", "describe_data", "read_corpus", "split"]
